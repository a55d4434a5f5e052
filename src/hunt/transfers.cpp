#include "hunt/transfers.hpp"

#include <sys/syscall.h>

#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/proc.hpp"

namespace trapline::hunt {
namespace {

bool is_write(long number) {
    return number == SYS_write || number == SYS_writev || number == SYS_sendto;
}

/// On some processors the result has taken the place of the first.
std::optional<arch::CallArguments> arguments_of_call(Tid tid) {
    const std::string text = os::read_file(os::proc_path(Pid(tid.value), "syscall")).value_or("");
    const auto words = split(text, ' ');
    arch::CallArguments arguments{};
    if (words.size() <= arguments.size()) return {};
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        const auto argument =
            words[i + 1].starts_with("0x") ? parse_unsigned(words[i + 1].substr(2), 16) : std::nullopt;
        if (!argument) return {};
        arguments[i] = *argument;
    }
    return arguments;
}

/// The call that moves the next bytes, if `call` was to move all and has not.
std::optional<trace::SystemCall> rest_of(Tid tid, trace::SystemCall call) {
    auto& arguments = call.arguments;
    auto done = static_cast<std::uint64_t>(call.result);
    if (call.number == SYS_writev) {
        std::array<std::uint64_t, 2> piece{};
        for (std::uint64_t i = 0; done >= piece[1]; ++i) {
            done -= piece[1];
            if (i == arguments[2] || !trace::Tracee(tid).peek(arguments[1] + i * sizeof piece,
                                                              std::as_writable_bytes(std::span(piece))))
                return {};
        }
        call = {SYS_write, {arguments[0], piece[0], piece[1]}};
    }
    if (done >= arguments[2]) return {};
    arguments[1] += done;
    arguments[2] -= done;
    return call;
}

}  // namespace

void Transfers::resume(Pid pid) {
    for (const Tid tid : tracer_.threads(pid))
        if (tracer_.stopped(tid) != nullptr) resume(pid, tid);
}

void Transfers::resume(Pid pid, Tid tid) {
    const auto state = trace::Tracee(tid).state();
    if (!state || !state->is_native() || !is_write(state->call_number()) || state->call_result() <= 0) return;
    const auto arguments = arguments_of_call(tid);
    if (!arguments) return;
    const Transfer transfer{pid, *state, {state->call_number(), *arguments, state->call_result()}};
    if (send_back(tid, transfer)) transfers_.insert({tid, transfer});
}

bool Transfers::send_back(Tid tid, const Transfer& transfer) const {
    const auto rest = rest_of(tid, transfer.call);
    if (!rest) return false;
    arch::ThreadState state = transfer.at_return;
    state.set_call_number(rest->number);
    state.rewind_call();
    state.set_call_arguments(rest->arguments);
    return state.store(tid);
}

void Transfers::on_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    const auto found = transfers_.find(stop.tid);
    if (found == transfers_.end()) {
        if (stop.kind == call_exit && stop.call.disturbed && tracer_.is_careful(stop.pid))
            resume(stop.pid, stop.tid);
    } else if (stop.kind == call_entry) {
        // From here its registers could not be put back, so it does not stay here.
        tracer_.run_call(stop.tid, {});
    } else if (stop.kind == call_exit && stop.call.result > 0) {
        found->second.call.result += stop.call.result;
        if (!send_back(stop.tid, found->second)) finish(stop.tid);
    } else if (stop.kind == call_exit || stop.kind == signal) {
        finish(stop.tid);
    } else if (stop.kind == ended || stop.kind == exec) {
        transfers_.erase(found);
    }
}

void Transfers::finish(Tid tid) {
    Transfer transfer = transfers_.extract(tid).mapped();
    transfer.at_return.set_call_result(transfer.call.result);
    transfer.at_return.store(tid);
}

bool Transfers::under_way(Pid pid) const {
    return std::ranges::any_of(transfers_, [&](const auto& entry) { return entry.second.pid == pid; });
}

bool Transfers::any_could_be_cut(Pid pid) const {
    return under_way(pid) || std::ranges::any_of(tracer_.calls_in_progress(pid), [](const auto& each) {
               return is_write(each.second.number);
           });
}

void Transfers::give_up(Pid pid) {
    for (const Tid tid : tracer_.threads(pid))
        if (transfers_.contains(tid)) finish(tid);
}

}  // namespace trapline::hunt
