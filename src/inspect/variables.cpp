#include "trapline/variables.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "debuginfo/variables/location.hpp"
#include "expr/evaluate.hpp"
#include "inspect/inspection.hpp"
#include "trapline/error.hpp"

namespace trapline {
namespace {

constexpr std::uint64_t largest_variable = 16 << 20;
constexpr std::size_t most_members = 100'000;
constexpr int deepest_member = 64;

/// Turns the bytes of one read into a tree.
struct VariableBuilder {
    Address start;
    std::span<const std::byte> bytes;
    const expr::Bound* bound = nullptr;  ///< Null if the bytes are not in memory.
    Memory* memory = nullptr;
    std::vector<Range> holes = {};
    std::size_t members_left = most_members;

    Variable build(const expr::Place& place, int depth) {
        Variable variable{.path = place.path, .type = expr::type_name(place), .size = place.range.size()};
        if (bound != nullptr) {
            variable.address = place.range.begin;
            variable.text = bound->contents(place, *memory);
        }
        const Range all{start, start + bytes.size()};
        // A length may cut a struct or an array short.
        auto members = expr::children_of(place, members_left + 1);
        std::erase_if(members, [&](const expr::Place& each) { return !all.contains(each.range); });
        if (members.empty() || depth == deepest_member) {
            variable.value =
                expr::value_of(place, bytes.subspan(place.range.begin - start, place.range.size()));
            for (const Range hole : holes)
                if (hole.overlaps(place.range)) variable.holes.push_back(hole & place.range);
            // Of a number or a text, a part is no value.
            if (!variable.holes.empty() && !std::holds_alternative<Bytes>(variable.value))
                variable.value = {};
            return variable;
        }
        for (const expr::Place& member : members) {
            variable.truncated = members_left == 0;
            if (variable.truncated) break;
            --members_left;
            variable.members.push_back(build(member, depth + 1));
        }
        return variable;
    }
};

std::vector<std::byte> buffer_for(const expr::Place& place) {
    if (place.range.size() > largest_variable)
        throw Error(Error::Kind::usage,
                    fmt::format("{} is {} bytes, and the most that can be read is {}", place.path,
                                place.range.size(), largest_variable),
                    "give a slice such as [0..100], or a length such as /4096");
    return std::vector<std::byte>(place.range.size());
}

/// Nothing if it is nowhere at that moment.
std::optional<Variable> read_at(const expr::Bound& bound, const expr::Moment& moment) {
    if (const debuginfo::Storage storage = bound.storage(moment); storage.bytes) {
        auto bytes = buffer_for(bound.shape());
        if (!storage.read(moment.memory, bytes)) return {};
        return VariableBuilder{bound.shape().range.begin, bytes}.build(bound.shape(), 0);
    }
    const auto place = bound.locate(moment).place;
    if (!place) return {};
    auto bytes = buffer_for(*place);
    auto holes = moment.memory.read_with_holes(place->range.begin, bytes);
    // With nothing to show, this throws the reason.
    if (!holes.empty() && (holes.front() == place->range || expr::is_scalar(*place)))
        moment.memory.read_all(place->range.begin, bytes);
    return VariableBuilder{place->range.begin, bytes, &bound, &moment.memory, std::move(holes)}.build(*place,
                                                                                                      0);
}

}  // namespace

struct VariableReader::State {
    explicit State(Pid pid) : first_thread(pid.value), process(pid) {}

    Tid first_thread;
    inspect::Inspection process;

    std::optional<Variable> read_in_a_thread(const expr::Bound& bound) {
        auto threads = os::threads_of(process.pid());
        std::stable_partition(threads.begin(), threads.end(), [&](Tid each) { return each == first_thread; });
        for (const Tid thread : threads) {
            auto copy = process.copy(thread);
            if (!copy) continue;
            if (bound.needs().thread_pointer && copy->innermost.registers.thread_pointer == 0 &&
                copy->innermost.known != debuginfo::FrameRegisters::all)
                throw Error(
                    Error::Kind::unsupported,
                    fmt::format("thread {} sleeps in a write that a stop would cut short, and without a "
                                "stop its thread-local variables cannot be found",
                                thread.value),
                    "try again when the write is over");
            stacks::SavedMemory memory(copy->stacks, &process.memory());
            auto variable = read_at(bound, {memory, &copy->walk, copy->innermost.registers.thread_pointer});
            // Another thread's copy of a thread-local would be no answer.
            if (variable || !bound.needs().frames) return variable;
        }
        return {};
    }
};

VariableReader::VariableReader(Pid pid) : state_(std::make_unique<State>(pid)) {}
VariableReader::VariableReader(VariableReader&&) noexcept = default;
VariableReader& VariableReader::operator=(VariableReader&&) noexcept = default;
VariableReader::~VariableReader() = default;

Variable VariableReader::read(std::string_view what) {
    const auto spec = expr::parse_spec(what);
    auto& process = state_->process;
    process.refresh();
    // Of a process that has gone, say that rather than that the name is unknown.
    process.memory().try_read<char>(0);
    const expr::Bound bound(spec, process.space(), {.on_stack = true, .with_text = true});
    const expr::Needs& needs = bound.needs();
    auto variable = needs.frames || needs.thread_pointer ? state_->read_in_a_thread(bound)
                                                         : read_at(bound, {.memory = process.memory()});
    if (variable) {
        const auto* word = variable->type.empty() ? std::get_if<std::uint64_t>(&variable->value) : nullptr;
        const auto holds_word = [&](const os::Mapping& mapping) { return mapping.range.contains(*word); };
        if (word != nullptr && variable->size == arch::word_size(process.space().abi()) &&
            std::ranges::any_of(os::mappings_of(process.pid()), holds_word))
            variable->text = fmt::format("{:#x}", *word);
        return std::move(*variable);
    }
    throw Error(Error::Kind::not_found,
                fmt::format("'{}' is nowhere now: {}", printable(what),
                            needs.frames
                                ? "no thread is in that function, or it is optimised out there"
                                : "a pointer on the way is null or unreadable, or there is no such element"));
}

}  // namespace trapline
