#include "why/execution.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "os/clock.hpp"
#include "os/proc.hpp"
#include "os/signals.hpp"

namespace trapline::why {
namespace {

using StopKind = trace::Stop::Kind;

constexpr control::Needs needs_of_a_run{.lifecycle = true, .traps = true, .syscalls = true};

class Waiting final : public control::Client {
public:
    Waiting(const std::function<bool()>& is_done, std::optional<std::chrono::nanoseconds> limit)
        : is_done_(is_done), limit_(limit) {}

private:
    bool is_done() override { return is_done_(); }
    Wait before_wait() override { return {std::chrono::milliseconds(20), limit_}; }

    const std::function<bool()>& is_done_;
    std::optional<std::chrono::nanoseconds> limit_;
};

/// Kills whatever the processes that are being killed still manage to start.
struct Killer final : control::Observer {
    explicit Killer(std::set<Pid>& killed) : pids(killed) {}

    void on_stop(const trace::Stop& stop) override {
        if (stop.kind == StopKind::born && pids.contains(stop.parent) && pids.insert(stop.pid).second)
            kill(stop.pid.value, SIGKILL);
    }

    std::set<Pid>& pids;
};

void run_before_each(const Command& command) {
    const Pid shell = command.launcher.launch_shell(command.before_each).resume().pid();
    int status = 0;
    try {
        for (; waitpid(shell.value, &status, WNOHANG) == 0;
             std::this_thread::sleep_for(std::chrono::milliseconds(1)))
            command.check();
    } catch (const Interrupted&) {
        kill(-shell.value, SIGKILL);
        waitpid(shell.value, &status, 0);
        throw;
    }
    if (status != 0)
        throw Error(Error::Kind::system,
                    fmt::format("the command of --before-each ended with status {}",
                                os::exit_status_of(status).shell_status()),
                    "try it by itself; end it with `|| true` if that is no failure");
}

}  // namespace

Command::Command(const std::vector<std::string>& words, SuspendedChild first, run::RunLog& run_log,
                 run::Controls& controls)
    : log(run_log),
      first_pid(controller.launch(std::move(first)).pid()),
      launcher(words, first_pid),
      controls_(controls) {}

Command::~Command() {
    for (const Pid pid : unreaped_) waitpid(pid.value, nullptr, __WALL);
}

void Command::check() const {
    if (controls_.stop || (deadline_ns && os::now_ns() > *deadline_ns)) throw Interrupted();
}

void Command::run_until(const std::function<bool()>& is_done, std::optional<std::chrono::nanoseconds> limit) {
    Waiting client(is_done, limit);
    controller.run(client);
}

void Command::kill_all(std::set<Pid> pids) noexcept {
    trace::Tracer& tracer = controller.tracer();
    const auto is_left = [&](Pid pid) { return tracer.traces(pid) || controller.command() == pid; };
    std::erase_if(pids, std::not_fn(is_left));
    for (const Pid pid : pids) {
        for (const Tid thread : tracer.threads(pid)) tracer.park(thread, false);
        kill(pid.value, SIGKILL);
    }
    try {
        Killer killer(pids);
        const auto subscription = controller.subscribe(killer);
        const auto all_have_gone = [&] {
            return std::ranges::none_of(pids, is_left) && !tracer.has_waiting();
        };
        while (!all_have_gone()) run_until(all_have_gone);
    } catch (const std::exception&) {
        // The controller has left every process, and these have their signal.
    }
    // As a subreaper, this process inherits them.
    unreaped_.merge(pids);
    std::erase_if(unreaped_, [](Pid pid) { return waitpid(pid.value, nullptr, WNOHANG | __WALL) != 0; });
}

Execution::Execution(Command& command, Inputs::Role role, std::optional<Subject> subject)
    : command_(command),
      inputs_(command.controller.tracer(), command.launcher, command.recorded, role),
      role_(role),
      is_first_(role == Inputs::Role::first),
      subject_(std::move(subject)),
      subject_pid_(command.first_pid) {
    if (!is_first_) {
        command.check();
        if (!command.before_each.empty()) run_before_each(command);
        group_ = subject_pid_ =
            command.controller.launch(command.launcher.launch_again(command.outlives_search)).pid();
    }
    ++command.runs;
    const Tid thread = os::main_thread(subject_pid_);
    members_[thread] = {.pid = subject_pid_};
    inputs_.on_birth({}, subject_pid_, thread);
    command.controller.require(subject_pid_, needs_of_a_run);
    on_stop({.kind = StopKind::exec,
             .pid = subject_pid_,
             .tid = thread,
             .registers = trace::Tracee(thread).registers()});
}

Execution::Execution(Command& command, const Checkpoint& from)
    : command_(command),
      inputs_(command.controller.tracer(), command.launcher, command.recorded, Inputs::Role::rerun) {
    command.check();
    const auto copy = fork(os::main_thread(from.pid));
    if (!copy) throw Diverged();
    ++command.runs;
    subject_pid_ = *copy;
    members_[os::main_thread(*copy)] = {.key = from.thread, .pid = *copy};
    inputs_.replay_all(*from.journal, from.cursor);
    command.controller.tracer().park(os::main_thread(*copy), false);
}

Execution::~Execution() {
    const std::set<Pid> pids = processes();
    members_.clear();
    // The group has also those that the controller had to leave. Checkpoints have groups of their own.
    if (group_ && command_.controller.command() == group_) kill(-group_->value, SIGKILL);
    command_.kill_all(pids);
}

std::set<Pid> Execution::processes() const {
    std::set<Pid> pids;
    for (const auto& [thread, member] : members_) pids.insert(member.pid);
    if (const auto root = command_.controller.command(); root && (is_first_ || root == group_))
        pids.insert(*root);
    return pids;
}

void Execution::release(const std::set<Pid>& pids, bool stopped) {
    control::Controller& controller = command_.controller;
    std::erase_if(members_, [&](const auto& entry) { return pids.contains(entry.second.pid); });
    if (group_ && pids.contains(*group_)) group_.reset();
    for (const Pid pid : pids) controller.leave(pid, stopped);
    const auto all_are_left = [&] {
        return std::ranges::none_of(pids, [&](Pid pid) { return controller.tracer().traces(pid); });
    };
    while (!all_are_left()) command_.run_until(all_are_left, std::chrono::milliseconds(1));
}

std::optional<Pid> Execution::fork(Tid thread) {
    trace::Tracer& tracer = command_.controller.tracer();
    // A checkpoint would never reap its copies, and a running program must not be told of a checkpoint.
    const auto child = tracer.fork(thread, members_.contains(thread) ? 0 : CLONE_PARENT);
    if (!is_first_) end_with_tracer(thread);
    if (!child) return {};
    const Tid forked = os::main_thread(*child);
    tracer.park(forked, true);
    if (group_) tracer.injector().inject_syscall(forked, SYS_setpgid);
    end_with_tracer(forked);
    is_forking_ = true;
    command_.controller.dispatch_waiting();
    is_forking_ = false;
    return child;
}

bool Execution::has_ended() const noexcept {
    return is_first_ || group_ ? !command_.controller.command() : members_.empty();
}

std::optional<trace::Stop> Execution::next_waiting() {
    if (stops_.empty()) command_.controller.dispatch_waiting();
    if (stops_.empty()) return {};
    std::optional<trace::Stop> stop = std::move(stops_.front());
    stops_.pop_front();
    return stop;
}

std::optional<trace::Stop> Execution::next(std::optional<std::chrono::nanoseconds> limit) {
    const std::uint64_t began = os::now_ns();
    const auto waited = [&] { return std::chrono::nanoseconds(os::now_ns() - began); };
    const auto longest = limit.value_or(std::chrono::milliseconds(10));
    std::uint64_t since = began;
    std::uint64_t used_before = 0;
    for (int renewals = 0; stops_.empty() && !has_ended();) {
        command_.check();
        if (!is_first_ && os::now_ns() - since > command_.timeout_ns) {
            // On a busy machine, or while the kernel counts its arrivals, a rerun is slow and yet gets on.
            constexpr int most_renewals = 12;
            const std::uint64_t used = os::processor_time_of(subject_pid_);
            if (role_ == Inputs::Role::baseline || ++renewals > most_renewals ||
                std::exchange(used_before, used) == used)
                throw Diverged();
            since = os::now_ns();
        }
        const auto until = waited() + longest;
        command_.run_until([&] { return !stops_.empty() || waited() >= until; }, limit);
        if (limit) break;
    }
    return stops_.empty() ? std::nullopt : next_waiting();
}

const Execution::Member* Execution::member(Tid thread) const {
    const auto found = members_.find(thread);
    return found != members_.end() ? &found->second : nullptr;
}

control::Process* Execution::subject() const {
    const auto any =
        std::ranges::find(members_, subject_pid_, [](const auto& entry) { return entry.second.pid; });
    if (any == members_.end() || (subject_ && any->second.execs != subject_->execs)) return nullptr;
    return command_.controller.processes().find(subject_pid_);
}

Tid Execution::thread_of(const ThreadKey& key) const {
    for (const auto& [thread, member] : members_)
        if (member.pid == subject_pid_ && member.key == key) return thread;
    throw Diverged();
}

control::Needs Execution::needs(control::Process& /*process*/) {
    return needs_of_a_run;
}

void Execution::add_child(const trace::Stop& stop) {
    Member& creator = members_.at(stop.creator);
    Member child{creator.descent, creator.key, stop.pid, creator.execs};
    child.descent.push_back(creator.births++);
    inputs_.on_birth(child.descent, stop.pid, stop.tid);
    if (stop.pid == stop.parent)
        child.key = child.descent;
    else if (subject_ && std::ranges::mismatch(child.descent, subject_->descent).in1 == child.descent.end())
        subject_pid_ = stop.pid;
    members_[stop.tid] = std::move(child);
}

void Execution::on_stop(const trace::Stop& stop) {
    if (stop.kind == StopKind::suspended && is_first_) {
        command_.log.deliver(Suspended{stop.signal});
        command_.log.publish();
    }
    if (stop.kind == StopKind::born && !is_forking_ && members_.contains(stop.creator)) add_child(stop);
    const auto found = members_.find(stop.tid);
    if (found == members_.end()) return;
    Member& member = found->second;
    trace::Stop& passed_on = stops_.emplace_back(stop);
    control::Process* process = command_.controller.processes().find(stop.pid);
    const ThreadKey& key = member.descent;
    if (stop.kind == StopKind::exec) {
        ++member.execs;
        std::erase_if(members_, [&](const auto& each) {
            return each.second.pid == stop.pid && each.first != stop.tid;
        });
        inputs_.on_exec(key, stop);
        if (!is_first_) end_with_tracer(stop.tid);
    } else if (stop.kind == StopKind::ended) {
        members_.erase(found);
    } else if (stop.kind == StopKind::syscall_entry && process != nullptr) {
        inputs_.on_syscall_entry(key, stop, process->memory);
    } else if (stop.kind == StopKind::syscall_exit && process != nullptr) {
        inputs_.on_syscall_exit(key, passed_on, process->memory, stop.pid == subject_pid_);
    }
}

}  // namespace trapline::why
