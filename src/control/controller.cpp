#include "control/controller.hpp"

#include <fmt/format.h>
#include <sys/syscall.h>

#include <algorithm>

#include "control/hazards.hpp"
#include "control/loader.hpp"
#include "os/clock.hpp"
#include "os/proc.hpp"
#include "ptrace/while_stopped.hpp"
#include "trapline/error.hpp"

namespace trapline::control {
namespace {

using Kind = trace::Stop::Kind;

/// How long a process that we are leaving may run on, to take a signal that an observer has sent it.
constexpr std::uint64_t longest_departure_ns = 1000 * os::millisecond;
constexpr std::chrono::milliseconds tick_while_leaving{1};

Error ended_early(const trace::Stop& stop) {
    return {
        Error::Kind::exec,
        fmt::format("the program ended with status {} before its own code began", stop.exit.shell_status()),
        "see whether it starts without trapline", ENOENT};
}

/// A program that has not set up its C library after so many system calls has none.
constexpr unsigned most_startup_syscalls = 1000;
constexpr std::uint64_t handler_check_period_ns = 100 * os::millisecond;

}  // namespace

Controller::~Controller() {
    if (!has_begun_ && command_ && tracer_.traces(*command_)) {
        kill(command_->value, SIGKILL);
        run_to({});
    }
    leave_all_quietly();
}

Controller::Subscription Controller::subscribe(Observer& observer) {
    observers_.push_back(&observer);
    return {&observer, [this](Observer* leaving) { std::erase(observers_, leaving); }};
}

RunningChild Controller::launch(SuspendedChild child) {
    const Pid pid = child.pid();
    tracer_.attach(pid);
    tracer_.adopt(pid);
    trace::Stop stop;
    const RunningChild running = std::move(child).resume([&] { stop = run_to({Kind::exec}); });
    if (stop.kind != Kind::exec) throw ended_early(stop);
    command_ = pid;
    Process& process = add(pid);
    process.list_threads();
    process.startup_syscalls_ = most_startup_syscalls;
    follow(process);
    review(pid);
    return running;
}

Process& Controller::run_to_libraries(Process& command) {
    const Pid pid = command.pid;
    const auto loader = Loader::find(command.space);
    if (!loader) {
        command.startup_syscalls_ = 0;
        return command;
    }
    const Change at_hook = pause(command).add_breakpoint(loader->hook());
    const Change at_entry = pause(command).add_breakpoint(loader->entry());
    for (bool is_loaded = false; !is_loaded;) {
        const trace::Stop stop = run_to({Kind::breakpoint, Kind::exec});
        if (stop.kind == Kind::child_ended) throw ended_early(stop);
        // glibc's `ld.so PROGRAM` executes a static program in its own place.
        if (stop.kind == Kind::exec) update_table(stop);
        is_loaded = stop.kind == Kind::exec || stop.address == loader->entry() ||
                    loader->is_consistent(trace::Tracee(stop.tid));
    }
    Process& loaded = *processes_.find(pid);
    loaded.startup_syscalls_ = 0;
    loaded.space.refresh();
    return loaded;
}

/// Before the program's own code, where no observer has anything to do. Also returns at the command's end.
trace::Stop Controller::run_to(std::initializer_list<Kind> kinds) {
    while (true) {
        const auto stop = tracer_.next();
        if (stop && (std::ranges::count(kinds, stop->kind) != 0 || stop->kind == Kind::child_ended))
            return *stop;
    }
}

Process& Controller::add(Pid pid) {
    if (Process* known = processes_.find(pid)) return *known;
    Process& process = processes_.add(std::make_unique<Process>(modules_, pid));
    process.update_modules();
    return process;
}

void Controller::attach(Process& process, std::span<const Tid> chosen) {
    tracer_.attach(process.pid);
    // What it did on its way to the stop came before the run.
    while (const auto stop = tracer_.next_waiting())
        if (stop->kind == Kind::born && stop->pid != stop->parent && !stop->shares_memory)
            tracer_.detach(stop->pid);
    process.list_threads(chosen);
    std::erase_if(process.threads, [traced = tracer_.threads(process.pid)](const auto& entry) {
        return std::ranges::count(traced, entry.first) == 0;
    });
    follow(process);
    review(process.pid);
}

bool Controller::stop_briefly(Tid thread, std::chrono::nanoseconds limit,
                              const std::function<void(const trace::Tracee&)>& work) {
    return trace::while_stopped(thread, limit, work);
}

void Controller::follow(Process& process, std::shared_ptr<ChangeLog> shared) {
    process.followed = true;
    process.borrows_memory = shared != nullptr;
    if (!process.changes_) process.changes_ = shared ? std::move(shared) : std::make_shared<ChangeLog>();
    process.changes_->add_user(process.pid);
}

Process* Controller::followed(Pid pid) const {
    Process* process = processes_.find(pid);
    return process != nullptr && process->followed ? process : nullptr;
}

void Controller::run(Client& client) {
    has_begun_ = true;
    const bool ends_with_command = command_.has_value();
    try {
        while (!client.is_done() && (command_ || !ends_with_command)) {
            const auto stop = wait(&client, client.before_wait());
            client.after_wait(stop ? &*stop : nullptr);
        }
    } catch (...) {
        leave_all_quietly();
        throw;
    }
}

/// Resumes the threads unless a stop is waiting, and passes on the next stop if one comes in time.
std::optional<trace::Stop> Controller::wait(Client* client, Client::Wait how) {
    look_for_raw_handlers();
    adjust_tracing();
    resolved_.reset();
    if (!tracer_.traces_any() && !tracer_.has_waiting()) {
        const auto limit = how.limit.value_or(how.tick);
        client != nullptr ? client->sleep(limit) : std::this_thread::sleep_for(limit);
    }
    set_tick(how.limit && !tracer_.has_waiting() ? *how.limit : how.tick);
    auto stop = tracer_.next();
    // A quick tick would only get in the way of single steps.
    set_tick(how.tick);
    if (stop)
        dispatch(*stop);
    else if (command_ && !tracer_.traces(*command_) && kill(command_->value, 0) != 0 && errno == ESRCH)
        command_.reset();  // A program that ignores SIGCHLD is not told of its children's ends.
    adjust_tracing();
    return stop;
}

/// Setting the timer starts its period again.
void Controller::set_tick(std::chrono::nanoseconds period) noexcept {
    if (std::exchange(tick_, period) != period) tracer_.set_tick(period);
}

/// One observer's failure must not keep a stop from the others: a forked child has its parent's changes, and
/// can be rid of them only by an observer that has heard of its birth.
void Controller::dispatch(trace::Stop& stop) {
    std::exception_ptr failure;
    const auto tell_all = [&](auto handler) {
        for (Observer* observer : observers_) {
            try {
                (observer->*handler)(stop);
            } catch (...) {
                if (!failure) failure = std::current_exception();
            }
        }
    };
    resolved_.reset();
    tell_all(&Observer::translate);
    tell_all(&Observer::on_stop);
    update_table(stop);
    tell_all(&Observer::after_stop);
    resolved_.reset();
    if (failure) std::rethrow_exception(failure);
    leave_at_hazard(stop);
}

void Controller::leave_at_hazard(const trace::Stop& stop) {
    if (stop.kind == Kind::exec && repeat_privileged_exec(tracer_, stop))
        departures_[stop.pid] = {.hazard = std::string(privileged_exec)};
    if (stop.kind != Kind::syscall_entry) return;
    if (auto hazard = hazard_of(stop)) departures_[stop.pid] = {.hazard = std::move(*hazard)};
}

/// The C library sets the thread pointer once the first libraries have been mapped. What those need is known
/// only then.
void Controller::follow_startup(Process& process, const trace::Stop& stop) {
    const trace::SystemCall& syscall = stop.syscall;
    const bool sets_pointer =
        arch::tells_of_thread_pointer(syscall.number, syscall.arguments) && syscall.result >= 0;
    if (const auto thread = process.threads.find(stop.tid); sets_pointer && thread != process.threads.end())
        thread->second.thread_pointer = trace::Tracee(stop.tid).registers().thread_pointer;
    unsigned& left = process.startup_syscalls_;
    if (!sets_pointer && (left == 0 || (--left != 0 && syscall.number != SYS_set_tid_address))) return;
    left = 0;
    process.invalidate_modules();
    review(process.pid);
}

void Controller::update_table(const trace::Stop& stop) {
    Process* process = followed(stop.kind == Kind::born ? stop.parent : stop.pid);
    if (Process* known = stop.kind == Kind::syscall_exit ? processes_.find(stop.pid) : nullptr)
        follow_startup(*known, stop);
    if (stop.kind == Kind::child_ended) {
        exit_status_ = stop.exit;
        command_.reset();
    } else if (process == nullptr) {
        if (stop.kind == Kind::exec) leave(stop.pid);
    } else if (stop.kind == Kind::born) {
        Process& born_in = *processes_.on_birth(stop.pid, stop.tid, stop.parent, stop.creator);
        born_in.threads.at(stop.tid).thread_pointer = stop.registers.thread_pointer;
        if (&born_in != process) follow(born_in, stop.shares_memory ? process->changes_ : nullptr);
    } else if (stop.kind == Kind::exec) {
        const bool selected = process->selects_any_thread();
        Process& fresh = processes_.add(std::make_unique<Process>(modules_, stop.pid));
        fresh.threads[stop.tid] = {os::comm_of(stop.tid), selected};
        fresh.startup_syscalls_ = most_startup_syscalls;
        follow(fresh);
        review(stop.pid);
    } else if (stop.kind == Kind::ended) {
        processes_.on_end(*process, stop.tid);
    } else if (new_code(stop)) {
        process->invalidate_modules();
    } else if (stop.kind == Kind::breakpoint) {
        on_breakpoint(*process, stop);
    }
}

bool Controller::hold(Pid pid) {
    const bool was_running = tracer_.hold(pid);
    bool is_news = std::exchange(resolved_, pid) != pid || was_running;
    for (; const auto stop = tracer_.next_waiting(Kind::debug_trap); is_news = true)
        for (Observer* observer : observers_) observer->on_stop(*stop);
    if (is_news)
        for (Observer* observer : observers_) observer->on_hold(pid);
    return was_running;
}

Paused Controller::pause(Process& process) {
    return {*this, process, hold(process.pid)};
}

void Controller::restore_breakpoints(Pid pid) {
    Process* process = followed(pid);
    while (process != nullptr && !process->changes_->lifted.empty())
        Paused(*this, *process, false).restore_breakpoint(process->changes_->lifted.begin()->first);
}

void Controller::dispatch_waiting() {
    while (auto stop = tracer_.next_waiting()) dispatch(*stop);
}

void Controller::stop_all() {
    do {
        dispatch_waiting();
        adjust_tracing();
        for (const Pid pid : tracer_.processes()) tracer_.stop_all(pid);
    } while (tracer_.has_waiting());
}

bool Controller::forces_sigtrap(Needs needs) {
    return needs.sigtraps || (needs.slots && !tracer_.has_stop_events());
}

/// A yes can change for as long as the threads run.
bool Controller::may_infer_masks(Process& process) {
    if (tracer_.masks(process.pid) == trace::Masks::inferred) return true;
    if (process.startup_syscalls_ != 0) return false;
    process.update_modules();
    if (!process.signal_hooks_.find(process.space)) return false;
    if (tracer_.can_infer_masks(process.pid)) return true;
    process.signal_hooks_.give_up();
    return false;
}

/// For a held process.
void Controller::infer_masks(Process& process) {
    if (!may_infer_masks(process)) return tracer_.enable_syscall_stops(process.pid, true);
    tracer_.infer_masks(process.pid);
    if (!process.signal_hooks_.insert(tracer_, process.pid)) give_up_inference(process);
}

void Controller::give_up_inference(Process& process) {
    process.signal_hooks_.give_up();
    require(process.pid, {.traps = true});
}

void Controller::on_breakpoint(Process& process, const trace::Stop& stop) {
    const bool has_owner = process.changes_->breakpoints.contains(*stop.address);
    const bool is_hook = process.signal_hooks_.contains(*stop.address);
    if (is_hook && tracer_.masks(stop.pid) == trace::Masks::inferred) {
        // Another owner would take the breakpoint with it.
        if (has_owner || process.signal_hooks_.spoils_inference(stop)) give_up_inference(process);
    } else if (!has_owner && !(is_hook && process.borrows_memory)) {
        // A forked child has its parent's breakpoints, which may have no owner in the child.
        tracer_.remove_breakpoint(stop.pid, *stop.address);
    } else if (tracer_.event_breakpoints().has_become_hot(stop.pid, *stop.address)) {
        hold(stop.pid);
        tracer_.event_breakpoints().prefer_uprobe(stop.pid, *stop.address);
    }
}

/// No hook tells of a handler that a program sets without its C library.
void Controller::look_for_raw_handlers() {
    const std::uint64_t now = os::now_ns();
    if (now < handlers_checked_ns_ + handler_check_period_ns) return;
    handlers_checked_ns_ = now;
    for (const Pid pid : tracer_.processes()) {
        Process* process = tracer_.masks(pid) == trace::Masks::inferred ? followed(pid) : nullptr;
        if (process != nullptr && trace::has_sigtrap_action(os::main_thread(pid)))
            give_up_inference(*process);
    }
}

void Controller::require(Pid pid, Needs needs) {
    const bool stopped_at_syscalls = tracer_.stops_at_syscalls(pid);
    if (needs.traps) {
        tracer_.enable_syscall_stops(pid, true);
    } else if (forces_sigtrap(needs) && tracer_.masks(pid) == trace::Masks::untouched) {
        tracer_.hold(pid);
        Process* process = followed(pid);
        // The table does not know of an exec whose stop is still waiting.
        const bool is_current = process != nullptr && !tracer_.has_waiting(Kind::exec);
        is_current ? infer_masks(*process) : tracer_.enable_syscall_stops(pid, true);
    }
    if (needs.syscalls) tracer_.observe_syscalls(pid);
    if (stopped_at_syscalls || !tracer_.stops_at_syscalls(pid)) return;
    // Code that it mapped until now has gone unnoticed.
    if (Process* process = followed(pid)) process->invalidate_modules();
}

/// Tracing a process less, and detaching from it, need it stopped with no stop left to pass on. So each waits
/// for such a moment.
void Controller::adjust_tracing() {
    for (const Pid pid : std::exchange(to_review_, {})) {
        Process* process = processes_.find(pid);
        if (process != nullptr && tracer_.traces(pid) && !departures_.contains(pid) &&
            !try_to_meet_needs(*process))
            to_review_.insert(pid);
    }
    std::erase_if(departures_, [&](const auto& entry) { return try_to_leave(entry.first, entry.second); });
}

bool Controller::try_to_meet_needs(Process& process) {
    const Pid pid = process.pid;
    Needs needs{.lifecycle = process.changes_ && !process.changes_->breakpoints.empty(),
                .sigtraps = process.changes_ && !process.changes_->instructions.empty()};
    for (Observer* observer : observers_) needs |= observer->needs(process);
    needs.lifecycle |= needs.traps || needs.syscalls || needs.sigtraps || needs.slots;
    const bool stays = needs.lifecycle || needs.crash;
    // Such a program must be let go at the system call with which it begins to trace.
    needs.syscalls = needs.syscalls || (stays && (process.startup_syscalls_ != 0 || may_use_ptrace(process)));
    require(pid, needs);

    const bool unfollows = process.followed && !needs.lifecycle;
    trace::Masks masks = needs.traps ? trace::Masks::tracked : trace::Masks::untouched;
    if (!needs.traps && forces_sigtrap(needs))
        masks = may_infer_masks(process) ? trace::Masks::inferred : trace::Masks::tracked;
    const bool reduces = masks < tracer_.masks(pid) || (tracer_.observes_syscalls(pid) && !needs.syscalls);
    if (stays && !unfollows && !reduces) return true;
    if (tracer_.sharers(pid).size() > 1 || tracer_.has_waiting()) return false;
    unfollows ? tracer_.stop_all(pid) : void(tracer_.hold(pid));
    if (tracer_.has_waiting()) return false;

    if (unfollows) unfollow(process);
    if (!stays) {
        leave(pid);
        return true;
    }
    if (masks == trace::Masks::inferred && tracer_.masks(pid) == trace::Masks::tracked) infer_masks(process);
    if (!needs.syscalls) tracer_.stop_observing_syscalls(pid);
    if (masks == trace::Masks::untouched) tracer_.leave_masks_alone(pid);
    return true;
}

void Controller::unfollow(Process& process) {
    for (Observer* observer : observers_) observer->on_unfollow(process);
    process.followed = false;
    review(process.pid);
}

void Controller::leave(Pid pid, bool stopped) {
    if (stopped) departures_[pid] = {.stopped = true};
    departures_.try_emplace(pid, Departure{os::now_ns() + longest_departure_ns});
}

/// A stop on which an observer has failed is dropped, so each failure brings the end nearer.
void Controller::leave_all() {
    constexpr int most_failures = 1000;
    has_begun_ = is_ending_ = true;
    std::exception_ptr first_failure;
    for (int failures = 0; (tracer_.traces_any() || tracer_.has_waiting()) && failures < most_failures;) {
        try {
            for (const Pid pid : tracer_.processes()) leave(pid);
            dispatch_waiting();
            adjust_tracing();
            if (tracer_.traces_any()) wait(nullptr, {tick_while_leaving});
        } catch (...) {
            if (failures++ == 0) first_failure = std::current_exception();
        }
    }
    if (!leaves_writes_) tracer_.finish_writes();
    // The command may have ended meanwhile.
    dispatch_waiting();
    if (first_failure) std::rethrow_exception(first_failure);
}

void Controller::leave_all_quietly() noexcept {
    try {
        leave_all();
    } catch (...) {
        for (Process* process : processes_.all())
            if (process->changes_) process->changes_->undo_all();
    }
}

bool Controller::try_to_leave(Pid pid, const Departure& departure) {
    if (!tracer_.traces(pid)) return true;
    // Processes that share memory are detached together, so one that is to stay stopped must go first.
    const auto stays_stopped = [&](Pid sharer) {
        return departures_.contains(sharer) && departures_.at(sharer).stopped;
    };
    if (!departure.stopped && std::ranges::any_of(tracer_.sharers(pid), stays_stopped)) return false;
    if (!tracer_.has_waiting()) tracer_.stop_all(pid);
    if (tracer_.has_waiting()) return false;
    bool is_ready = true;
    for (const Pid sharer : tracer_.sharers(pid))
        if (Process* process = followed(sharer))
            for (Observer* observer : observers_) is_ready &= observer->prepare_to_leave(*process);
    if (!is_ready && os::now_ns() < departure.deadline_ns) return false;
    detach(pid, departure);
    return true;
}

void Controller::detach(Pid pid, const Departure& departure) {
    const std::vector<Pid> sharers = tracer_.sharers(pid);
    for (const Pid sharer : sharers) {
        Process* process = followed(sharer);
        if (process == nullptr) continue;
        process->changes_->undo_all();
        process->followed = false;
        for (Observer* observer : observers_) observer->on_leave(*process, departure.hazard);
        if (!is_ending_) processes_.remove(sharer);
    }
    tracer_.detach(pid, departure.stopped);
}

void Controller::wait_for_command(const std::function<bool()>& gives_up) {
    constexpr std::chrono::milliseconds tick{4};
    while (command_ && !gives_up()) wait(nullptr, {tick});
}

}  // namespace trapline::control
