#include "control/signal_hooks.hpp"

#include <algorithm>
#include <cstdlib>

#include "arch/step_plan.hpp"
#include "control/symbols.hpp"
#include "ptrace/tracer.hpp"

namespace trapline::control {
namespace {

bool is_inference_turned_off() {
    const char* setting = std::getenv("TRAPLINE_SYSCALL_STOPS");
    // Stepping over a trap that comes before its access needs to know of each system call's restart.
    return (setting != nullptr && std::string_view(setting) == "1") ||
           arch::needs_step_over(PERF_TYPE_BREAKPOINT);
}

std::uint64_t argument_at(const trace::Stop& stop, std::size_t index) {
    return stop.registers.general.at(arch::argument_register(index, arch::Abi::native).value());
}

/// Nothing for a null pointer.
template <typename Object>
std::optional<Object> object_of_argument(const trace::Stop& stop, std::size_t index) {
    Object object{};
    const bool is_there =
        trace::Tracee(stop.tid).peek(argument_at(stop, index), std::as_writable_bytes(std::span(&object, 1)));
    return is_there ? std::optional(object) : std::nullopt;
}

/// How `struct sigaction` begins, in glibc and in musl.
struct LibraryAction {
    Address handler = 0;
    trace::SignalMask mask = 0;
};

bool action_spoils_inference(const trace::Stop& stop) {
    const auto action = object_of_argument<LibraryAction>(stop, 1);
    if (!action || action->handler == trace::SignalAction::by_default) return false;
    // The handler's mask is added to a mask that we do not know yet.
    const trace::SignalMask telling = action->mask & trace::signals_of_inference;
    return static_cast<int>(argument_at(stop, 0)) == SIGTRAP ||
           (telling != 0 && telling != trace::signals_of_inference);
}

bool mask_spoils_inference(const trace::Stop& stop) {
    const auto given = object_of_argument<trace::SignalMask>(stop, 1);
    const auto before = trace::Tracee(stop.tid).signal_mask();
    if (!given || !before) return false;
    const auto how = static_cast<int>(argument_at(stop, 0));
    return !trace::is_inferable(how == SIG_BLOCK     ? *before | *given
                                : how == SIG_UNBLOCK ? *before & ~*given
                                                     : *given);
}

}  // namespace

bool SignalHooks::find(debuginfo::AddressSpace& space) {
    if (has_given_up_ || is_inference_turned_off() || arch::is_32_bit(space.abi())) return false;
    set_action_.clear();
    set_mask_.clear();
    const auto modules = space.modules();
    for (const debuginfo::LoadedModule& loaded : modules) {
        const auto add = [&](std::vector<Address>& hooks, std::string_view name) {
            const auto* symbol = defined_symbol(*loaded.module, name, loaded == modules.front());
            if (symbol == nullptr || symbol->kind != debuginfo::Symbol::Kind::function) return false;
            hooks.push_back(loaded.bias + symbol->address);
            return true;
        };
        add(set_action_, "sigaction");
        // Where one library has both, the second calls the first.
        if (!add(set_mask_, "pthread_sigmask")) add(set_mask_, "sigprocmask");
    }
    return !set_action_.empty();
}

bool SignalHooks::insert(trace::Tracer& tracer, Pid pid) const {
    const auto is_set = [&](Address address) { return tracer.insert_breakpoint(pid, address); };
    return std::ranges::all_of(set_action_, is_set) && std::ranges::all_of(set_mask_, is_set);
}

bool SignalHooks::contains(Address address) const noexcept {
    return std::ranges::count(set_action_, address) != 0 || std::ranges::count(set_mask_, address) != 0;
}

bool SignalHooks::spoils_inference(const trace::Stop& stop) const {
    return std::ranges::count(set_action_, stop.address) != 0 ? action_spoils_inference(stop)
                                                              : mask_spoils_inference(stop);
}

}  // namespace trapline::control
