#include "capture/pages/protection.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "capture/pages/space_state.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
namespace {

Error cannot_protect(Pid pid, std::string_view reason) {
    return {Error::Kind::unsupported,
            fmt::format("cannot protect pages of process {}: {}", pid.value, reason),
            "watch no more than the debug registers cover, or sample with --budget"};
}

/// Throws if to protect pages, or to inject the system calls for it, could harm the process.
void check_protectable(trace::Tracer& tracer, Pid pid, std::span<const os::Mapping> mappings) {
    if (uses_asynchronous_io(mappings))
        throw cannot_protect(pid, "it uses io_uring or asynchronous I/O, which would fail on them");
    const auto tid = tracer.injector().usable_thread(pid);
    const auto state = tid ? tracer.stopped(*tid)->state() : std::nullopt;
    if (!state) return;
    if (!state->is_native()) throw cannot_protect(pid, "it is a 32-bit program");
    if (tracer.injector().is_confined(*tid))
        throw cannot_protect(pid, "its seccomp filter might kill it for our calls, unless trapline is root");
}

/// For a process that gets its first cover.
SpaceState& start_protecting(control::Controller& controller, const control::Paused& paused,
                             const std::shared_ptr<SpaceContext>& context, EventSink& sink, Access access) {
    trace::Tracer& tracer = controller.tracer();
    const Pid pid = paused.process().pid;
    tracer.stop_all(pid);
    check_protectable(tracer, pid, os::mappings_of(pid));
    const auto state = std::make_shared<SpaceState>(context, &sink, pid);
    state->record_change(paused);
    for (const Pid sharer : tracer.sharers(pid))
        if (control::Process* process = controller.processes().find(sharer)) process->attach(state);
    state->start(access);
    return *state;
}

/// The controller has yet to hear of the children whose births are waiting, so no `Change` covers them.
void unprotect_newborns(control::Controller& controller, const std::shared_ptr<SpaceContext>& context) {
    trace::Tracer& tracer = controller.tracer();
    while (const auto birth = tracer.next_waiting(trace::Stop::Kind::born)) {
        SpaceState* parent = SpaceState::of(controller.processes().find(birth->parent));
        if (parent == nullptr || birth->shares_memory) continue;
        SpaceState child(context, nullptr, birth->pid);
        child.inherit(*parent, *birth);
        child.undo(birth->pid);
    }
}

}  // namespace

PageProtection::PageProtection(control::Controller& controller, EventSink& sink,
                               std::function<void(const std::string&, const std::string&)> on_syscall_stops)
    : Source(sink),
      controller_(controller),
      context_(std::make_shared<SpaceContext>(SpaceContext{controller, std::move(on_syscall_stops)})),
      subscription_(controller.subscribe(*this)) {}

PageProtection::~PageProtection() {
    try {
        std::vector<control::Process*> processes = controller_.processes().all();
        std::erase_if(processes, [](const auto* process) { return SpaceState::of(process) == nullptr; });
        for (const control::Process* process : processes) {
            SpaceState::of(process)->stop_reporting();
            controller_.tracer().stop_all(process->pid);
        }
        if (!processes.empty()) unprotect_newborns(controller_, context_);
        for (control::Process* process : processes) process->attach<SpaceState>(nullptr);
    } catch (const std::exception&) {
        // The controller undoes what is left when it leaves.
    }
}

void PageProtection::cover(const control::Paused& paused, Range range, Access access) {
    const Pid pid = paused.process().pid;
    if (!arch::is_user_range(range) || range.size() > largest_range || access == Access::execute)
        throw cannot_protect(pid,
                             fmt::format("only up to {} GiB of its own data can be", largest_range >> 30));
    if (!controller_.tracer().traces(pid)) return;
    SpaceState* state = SpaceState::of(&paused.process());
    (state != nullptr ? *state : start_protecting(controller_, paused, context_, sink(), access))
        .cover(range, access);
}

void PageProtection::uncover(control::Process& process, Range range, Access access) {
    if (SpaceState* state = SpaceState::of(&process)) state->uncover(range, access);
}

bool PageProtection::reserve_register(control::Process& process, std::size_t taken) {
    SpaceState* state = SpaceState::of(&process);
    context_->has_spare_register = taken < arch::usable_slots();
    if (state != nullptr && !context_->has_spare_register) state->forgo_userfaultfd(no_spare_register());
    return state != nullptr ? state->has_userfaultfd() : context_->has_spare_register;
}

void PageProtection::look_for_unseen() {
    for (const control::Process* process : controller_.processes().all())
        if (SpaceState* state = SpaceState::of(process)) state->look_for_unseen();
}

/// Lets a `process_vm_readv` or `process_vm_writev` through to the protected pages of a traced process.
void PageProtection::admit_peer(const trace::Stop& entry) {
    control::Process* caller = controller_.processes().find(entry.pid);
    if (caller == nullptr) return;
    const auto buffers =
        arch::remote_buffers_of(entry.syscall.number, entry.syscall.arguments, caller->memory);
    if (buffers.empty()) return;
    const auto is_meant = [&](const auto& thread) {
        return trace::innermost_id(thread.first, "NSpid") ==
               static_cast<std::uint32_t>(entry.syscall.arguments[0]);
    };
    for (const control::Process* process : controller_.processes().all())
        if (SpaceState* state = SpaceState::of(process);
            state != nullptr && std::ranges::any_of(process->threads, is_meant))
            return state->admit(entry.tid, buffers);
}

control::Needs PageProtection::needs(control::Process& process) {
    const auto* state = process.data<SpaceState>();
    return state != nullptr ? state->needs() : control::Needs{};
}

void PageProtection::on_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    control::Process* process = controller_.processes().find(stop.pid);
    SpaceState* state = SpaceState::of(process);
    if (state == nullptr && stop.kind == syscall_entry) admit_peer(stop);
    if (state == nullptr || stop.kind == born) return;
    if (stop.kind == exec || (stop.kind == ended && !controller_.tracer().traces(stop.pid))) {
        for (const control::Process* heir : controller_.processes().all())
            if (heir != process && heir->data<SpaceState>() == state) state->hand_over(stop.pid, heir->pid);
        return;
    }
    try {
        state->on_stop(process->decoder, stop);
        if (stop.kind == syscall_entry) admit_peer(stop);
    } catch (...) {
        state->recover(stop);
        throw;
    }
}

void PageProtection::after_stop(const trace::Stop& stop) {
    if (stop.kind != trace::Stop::Kind::born) return;
    SpaceState* parent = SpaceState::of(controller_.processes().find(stop.parent));
    control::Process* child = controller_.processes().find(stop.pid);
    if (parent == nullptr || child == nullptr) return;
    if (stop.pid == stop.parent) {
        parent->add_thread(stop);
    } else if (stop.shares_memory) {
        child->attach(parent->shared_from_this());
    } else {
        SpaceState* state = child->attach(std::make_shared<SpaceState>(context_, &sink(), stop.pid));
        try {
            state->inherit(*parent, stop);
            state->record_change(controller_.pause(*child));
        } catch (...) {
            // The child has had the protections since before there was a `Change` for them.
            state->undo(stop.pid);
            throw;
        }
    }
}

void PageProtection::on_leave(control::Process& process, std::string_view /*hazard*/) {
    process.attach<SpaceState>(nullptr);
}

}  // namespace trapline::capture
