#include "hunt/reruns.hpp"

#include <csignal>

#include "os/clock.hpp"
#include "os/proc.hpp"

namespace trapline::hunt {
namespace {

constexpr control::Needs needs_of_inputs{.lifecycle = true, .traps = true, .syscalls = true};

/// Kills or leaves each process, also any that is born meanwhile.
class RunEnder final : public control::Client {
public:
    RunEnder(control::Controller& controller, bool kills) noexcept : controller_(controller), kills_(kills) {}

    bool is_done() override {
        const trace::Tracer& tracer = controller_.tracer();
        return !tracer.traces_any() && !tracer.has_waiting() && !controller_.command();
    }

private:
    Wait before_wait() override {
        for (const Pid pid : controller_.tracer().processes())
            kills_ ? void(kill(pid.value, SIGKILL)) : controller_.leave(pid);
        return {std::chrono::milliseconds(1)};
    }

    control::Controller& controller_;
    bool kills_;
};

}  // namespace

Reruns::Reruns(control::Controller& controller, const std::vector<std::string>& command, Pid first)
    : controller_(controller), launcher_(command, first) {
    begin(first, repeat::Inputs::Role::first);
}

void Reruns::begin(Pid pid, repeat::Inputs::Role role) {
    const Tid thread = os::main_thread(pid);
    ++count_;
    began_ns_ = os::now_ns();
    inputs_.emplace(controller_.tracer(), launcher_, recorded_, role);
    members_ = {{thread, {}}};
    inputs_->on_birth({}, pid, thread);
    controller_.require(pid, needs_of_inputs);
    on_stop({.kind = trace::Stop::Kind::exec,
             .pid = pid,
             .tid = thread,
             .registers = trace::Tracee(thread).registers()});
}

Pid Reruns::start() {
    const Pid pid = controller_.launch(launcher_.launch_again()).pid();
    begin(pid, repeat::Inputs::Role::rerun);
    return pid;
}

bool Reruns::is_overdue() const noexcept {
    return count_ > 1 && os::now_ns() - began_ns_ > patience_ns_;
}

void Reruns::finish() {
    constexpr std::uint64_t least_patience_ns = 10'000 * os::millisecond;
    if (count_ == 1) patience_ns_ = least_patience_ns + 3 * (os::now_ns() - began_ns_);
    // Its process group also has the processes that the controller had to leave.
    if (const auto command = controller_.command(); command && count_ > 1) kill(-command->value, SIGKILL);
    RunEnder ender(controller_, count_ > 1);
    while (!ender.is_done()) controller_.run(ender);
}

control::Needs Reruns::needs(control::Process& /*process*/) {
    return needs_of_inputs;
}

void Reruns::on_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    if (const auto creator = members_.find(stop.creator); stop.kind == born && creator != members_.end()) {
        repeat::ThreadKey key = creator->second.key;
        key.push_back(creator->second.births++);
        inputs_->on_birth(key, stop.pid, stop.tid);
        members_[stop.tid] = {std::move(key)};
    }
    const auto member = members_.find(stop.tid);
    control::Process* process = controller_.processes().find(stop.pid);
    if (member == members_.end() || process == nullptr) return;
    const repeat::ThreadKey& key = member->second.key;
    if (stop.kind == exec) {
        inputs_->on_exec(key, stop);
        if (count_ > 1) repeat::end_with_tracer(stop.tid);
    } else if (stop.kind == syscall_entry) {
        inputs_->on_syscall_entry(key, stop, process->memory);
    } else if (stop.kind == syscall_exit) {
        trace::Stop answered = stop;
        inputs_->on_syscall_exit(key, answered, process->memory, false);
    } else if (stop.kind == ended) {
        members_.erase(member);
    }
}

}  // namespace trapline::hunt
