#include "debuginfo/symbolize/tail_calls.hpp"

#include <algorithm>
#include <set>

#include "debuginfo/elf/elf_file.hpp"
#include "debuginfo/modules/plt.hpp"
#include "debuginfo/names/demangle.hpp"
#include "debuginfo/unwind/frame_rule.hpp"

namespace trapline::debuginfo {
namespace {

struct PlacedFunction {
    LoadedModule loaded;
    NamedFunction named;

    Address start() const { return loaded.bias + named.range.begin; }

    /// The pieces and copies that a compiler makes of a function have its name.
    bool is_same_as(const PlacedFunction& other) const {
        return loaded == other.loaded &&
               (named.range.overlaps(other.named.range) ||
                std::any_of(named.names.begin(), named.names.end(),
                            [&](const std::string& name) { return other.named.has_name(name); }));
    }
};

/// Where a call or a jump leads. With neither `arrives` nor `function`, it could be anywhere.
struct Destination {
    Address from = 0;
    bool arrives = false;  ///< In the function that is sought.
    std::optional<PlacedFunction> function;
    std::string linked_name;
};

/// Can a jump at `address` leave its function? Only once the function has taken down its frame.
bool is_frameless_at(Module& module, Address address) {
    const auto rule = FrameRule::at(module, address);
    const auto plain = rule ? rule->plain() : std::nullopt;
    return !rule ||
           (plain && !plain->from_frame_pointer && plain->cfa_offset == pushed_by_call(module.file().abi()));
}

class TailSearch {
public:
    TailSearch(AddressSpace& space, FunctionNames& names, FunctionTransfers& transfers, PlacedFunction sought)
        : space_(space), names_(names), transfers_(transfers), sought_(std::move(sought)) {}

    Destination follow(const LoadedModule& from, const arch::Transfer& transfer) {
        Destination result{from.bias + transfer.instruction.begin};
        if (const auto name = linked_name(*from.module, transfer); !name.empty()) {
            result.linked_name = demangle(name);
            result.arrives = sought_.named.has_name(result.linked_name);
            if (!result.arrives) result.function = only_definition(name);
        } else if (transfer.target && !is_stub(from.module->file(), *transfer.target)) {
            result.function = {from, names_.at(*from.module, *transfer.target)};
        }
        if (result.function && result.function->is_same_as(sought_)) result.arrives = true;
        if (result.arrives || (result.function && result.function->named.names.empty()))
            result.function.reset();
        return result;
    }

    /// The jumps out of `function` that can end in the one that is sought.
    std::vector<Destination> ways_on(const PlacedFunction& function) {
        std::vector<Destination> ways;
        std::vector<Range> pieces{function.named.range};
        Module& module = *function.loaded.module;
        for (std::size_t i = 0; i < pieces.size(); ++i) {
            for (const auto& jump : transfers_.in(module, pieces[i])) {
                const auto holds_target = [&](Range piece) {
                    return jump.target && piece.contains(*jump.target);
                };
                if (jump.call || std::any_of(pieces.begin(), pieces.end(), holds_target)) continue;
                auto way = --effort_left_ > 0 ? follow(function.loaded, jump) : Destination();
                if (way.function && way.function->is_same_as(function))
                    pieces.push_back(way.function->named.range);
                else if (is_frameless_at(module, jump.instruction.begin) &&
                         (!way.function || can_lead_on(*way.function)))
                    ways.push_back(std::move(way));
            }
        }
        return ways;
    }

    /// Did the search give up anywhere? Then a way that seems to be the only one may not be.
    bool gave_up() const { return effort_left_ <= 0; }

private:
    bool can_lead_on(const PlacedFunction& function) {
        // While it is being looked into, it counts as a way: jumps that go round in a circle hide the path.
        const auto [place, is_new] = leads_on_.try_emplace(function.start(), true);
        if (is_new) place->second = !ways_on(function).empty();
        return place->second;
    }

    /// With two definitions, or an indirect one, only the process's memory would tell which was taken.
    std::optional<PlacedFunction> only_definition(std::string_view name) {
        std::optional<PlacedFunction> found;
        for (const LoadedModule& loaded : space_.modules()) {
            if (loaded.module->path() == "[vdso]") continue;
            for (const Symbol& symbol : loaded.module->own_symbols()) {
                if (!symbol.exported || symbol.name != name) continue;
                if (symbol.kind != Symbol::Kind::function ||
                    (found && found->start() != loaded.bias + symbol.address))
                    return {};
                found = {loaded, names_.at(*loaded.module, symbol.address)};
            }
        }
        return found;
    }

    AddressSpace& space_;
    FunctionNames& names_;
    FunctionTransfers& transfers_;
    PlacedFunction sought_;
    std::map<Address, bool> leads_on_;
    int effort_left_ = 200;
};

/// Decoded from the start of its function, so that it is certain.
std::optional<arch::Transfer> proven_call_before(FunctionTransfers& known, Module& module,
                                                 Address return_address) {
    const auto function = module.function_at(return_address - 1);
    if (!function) return {};
    const auto& transfers = known.in(module, *function);
    const auto call = std::ranges::lower_bound(
        transfers, return_address, {}, [](const arch::Transfer& each) { return each.instruction.end; });
    if (call == transfers.end() || !call->call || call->instruction.end != return_address) return {};
    return *call;
}

}  // namespace

const std::vector<arch::Transfer>& FunctionTransfers::in(Module& module, Range function) {
    const std::tuple<const Module*, Address, Address> key{&module, function.begin, function.end};
    auto found = functions_.find(key);
    if (found == functions_.end()) {
        found = functions_.emplace(key, outline_of(module.file(), function).transfers).first;
        size_ += 1 + found->second.size();
    }
    return found->second;
}

void FunctionTransfers::trim() noexcept {
    constexpr std::size_t most_transfers = 1 << 16;
    if (size_ < most_transfers) return;
    functions_.clear();
    size_ = 0;
}

CallPath call_path(AddressSpace& space, FunctionNames& names, FunctionTransfers& transfers,
                   Address return_address, Address pc) {
    transfers.trim();
    const auto caller = space.module_at(return_address - 1);
    const auto callee = space.module_at(pc);
    if (!caller || !callee || !callee->module->intact() || is_stub(callee->module->file(), pc - callee->bias))
        return {};
    // The first call through a stub goes to the dynamic linker, before the function has run. musl binds
    // all stubs at the start.
    if (caller != callee && is_dynamic_linker(*callee->module) && !is_musl(*callee->module)) return {};
    const auto call = proven_call_before(transfers, *caller->module, return_address - caller->bias);
    if (!call) return {};

    const PlacedFunction sought{*callee, names.at(*callee->module, pc - callee->bias)};
    TailSearch search(space, names, transfers, sought);
    CallPath path;
    std::set<Address> passed;
    Destination reached = search.follow(*caller, *call);
    while (reached.function && passed.insert(reached.function->start()).second) {
        const PlacedFunction function = *reached.function;
        // Without a name, the inner code could be a piece of this very function.
        if (sought.named.names.empty() && function.loaded == sought.loaded) break;
        auto ways = search.ways_on(function);
        if (ways.empty()) break;
        const bool certain = ways.size() == 1 && !search.gave_up();
        path.tail_calls.push_back({certain ? ways.front().from : function.start(), certain});
        reached = certain ? std::move(ways.front()) : Destination();
    }
    if (reached.arrives) path.called_as = reached.linked_name;
    return path;
}

}  // namespace trapline::debuginfo
