#include "hunt/session.hpp"

#include <fmt/format.h>

#include "control/ending.hpp"
#include "control/hazards.hpp"
#include "control/targets.hpp"
#include "hunt/shared_memory.hpp"
#include "os/clock.hpp"
#include "os/proc.hpp"

namespace trapline::hunt {
namespace {

constexpr std::uint64_t shortest_wait_ns = 20'000;
constexpr std::uint64_t longest_wait_ns = 20 * os::millisecond;

constexpr std::uint64_t module_check_period_ns = 500 * os::millisecond;

/// How soon to look again when no thread is running.
constexpr std::uint64_t idle_wait_ns = 2 * os::millisecond;

struct SharedMemoryState final : control::ProcessData {
    bool shares = false;
    std::uint64_t checked_ns = 0;
};

std::unique_ptr<Analysis> analysis_for(HuntKind kind, Sampler& sampler, Tally& tally, Pace& pace) {
    if (kind == HuntKind::races) return find_races(sampler, tally, pace);
    return kind == HuntKind::sharing ? find_sharing(sampler, tally) : find_waste(sampler, tally);
}

bool runs_32_bit_program(Pid pid) {
    return arch::is_32_bit(control::program_abi(pid).value_or(arch::Abi::native));
}

bool is_syscall_stop(const trace::Stop& stop) {
    return stop.kind == trace::Stop::Kind::syscall_entry || stop.kind == trace::Stop::Kind::syscall_exit;
}

}  // namespace

Session::Session(const Request& request, run::RunLog& log, run::Controls& controls,
                 std::optional<SuspendedChild> child)
    : request_(request),
      log_(log),
      controls_(controls),
      pace_(request.options.budget, os::now_ns()),
      analysis_(analysis_for(request.kind, sampler_, tally_, pace_)) {
    controller_.modules().on_slow_work([&log](std::string_view what) { log.slow_work(what); });
    begin(std::move(child));
}

void Session::begin(std::optional<SuspendedChild> child) {
    Start start = run::start_now(request_.target);
    start.engine = "ptrace";
    start.hunt = to_string(request_.kind);
    start.pids = request_.target.processes;
    if (child) start.pids = {controller_.launch(std::move(*child)).pid()};
    for (const Pid pid : start.pids) {
        child ? control::check_command(pid, log_) : control::check_process(pid);
        if (runs_32_bit_program(pid))
            throw Error(Error::Kind::unsupported,
                        "this is a 32-bit program, and only 64-bit ones can be hunted in",
                        "build it for 64 bits");
    }
    for (const Pid pid : request_.target.processes) controller_.attach(controller_.add(pid));
    if (request_.options.runs > 1) reruns_.emplace(controller_, request_.target.command, start.pids.front());
    start.pids.clear();
    for (control::Process* process : controller_.processes().all()) start.pids.push_back(process->pid);
    begin_run(0);
    if (request_.options.duration) end_ns_ = sampled_ns_ + request_.options.duration->count();
    log_.start(std::move(start));
}

void Session::begin_run(std::uint64_t run) {
    // What the allowance pays for is an estimate, and the sweep has to be undone too.
    constexpr double share_for_a_sweep = 0.6;
    // Random samples would use up any amount, also in a long run that has no need of them.
    constexpr double share_for_credit = 0.2;
    sampled_ns_ = os::now_ns();
    // A round stops every thread several times, and measures about this much of what that costs.
    constexpr double share_seen_of_a_round = 0.65;
    const double share_seen = request_.kind == HuntKind::races ? share_seen_of_a_round : 1;
    pace_ = Pace(request_.options.budget * share_seen, sampled_ns_);
    const double allowance_ns =
        request_.launches() ? std::max(static_cast<double>(request_.options.allowance.count()), 0.0) : 0;
    if (request_.kind == HuntKind::races)
        pace_.set_allowance(static_cast<std::uint64_t>(allowance_ns * share_for_a_sweep));
    else
        pace_.set_credit(static_cast<std::uint64_t>(allowance_ns * share_for_credit));
    analysis_->begin_run(run);
    if (request_.kind == HuntKind::waste)
        for (control::Process* process : controller_.processes().all()) allow_traps(*process);
}

void Session::run_again() {
    // Once something has been found, so many runs that add nothing end the hunt.
    constexpr std::uint64_t most_runs_in_vain = 2;
    first_exit_ = controller_.exit_status();
    std::size_t found = 0;
    std::uint64_t runs_in_vain = 0;
    while (first_exit_) {
        for (const control::Process* process : controller_.processes().all()) analysis_->cancel(process->pid);
        if (reruns_->is_overdue())
            log_.warn("reruns", "a rerun took far longer than the first run, and was killed as the last");
        const bool is_last = reruns_->is_overdue() || reruns_->count() == request_.options.runs ||
                             is_time_up() || (request_.kind != HuntKind::waste && !saw_threads_);
        reruns_->finish();
        if (is_last) return;
        if (request_.kind == HuntKind::races) {
            const std::size_t before = std::exchange(found, verdicts().certain());
            runs_in_vain = found != 0 && found == before ? runs_in_vain + 1 : 0;
            if (runs_in_vain == most_runs_in_vain) return;
        }
        reruns_->start();
        begin_run(reruns_->count() - 1);
        controller_.run(*this);
    }
}

void Session::run() {
    control::Ending ending(controller_, log_, controls_, [this] { summarize(); });
    std::exception_ptr failure;
    try {
        controller_.run(*this);
        if (reruns_) run_again();
        controller_.leave_all();
    } catch (const Error& error) {
        log_.gap("ended-early", fmt::format("the hunt ended early: {}", error.what()));
        failure = std::current_exception();
    }
    ending.finish();
    if (failure) std::rethrow_exception(failure);
}

bool Session::is_time_up() const {
    return controls_.stop || (end_ns_ && os::now_ns() >= *end_ns_);
}

bool Session::is_done() {
    return is_time_up() || (reruns_ && reruns_->is_overdue()) ||
           (!request_.launches() && !controller_.tracer().traces_any());
}

control::Client::Wait Session::before_wait() {
    if (!controller_.tracer().has_waiting()) analysis_->before_resuming();
    const auto deadline_ns = analysis_->deadline_ns();
    sample_due_ns_.reset();
    if (!deadline_ns) sample_due_ns_ = std::max(pace_.sample_due_ns(), not_before_ns_);
    since_stop_.reset();
    const std::uint64_t due_ns = std::min(deadline_ns ? *deadline_ns : *sample_due_ns_, disarm_due_ns());
    const std::uint64_t now = os::now_ns();
    return {
        std::chrono::nanoseconds(longest_wait_ns),
        std::chrono::nanoseconds(std::clamp(due_ns, now + shortest_wait_ns, now + longest_wait_ns) - now)};
}

void Session::after_wait(const trace::Stop* stop) {
    if (stop != nullptr) {
        charge_for_stop(*stop, *since_stop_);
    } else if (sample_due_ns_ && os::now_ns() >= *sample_due_ns_) {
        // Only when no thread has just stopped by itself is the moment a random one.
        if (const auto thread = choose_thread())
            take_sample(*thread);
        else if (request_.kind == HuntKind::races)
            sample_idle_process();
    }
    if (!controller_.tracer().has_waiting()) meet_deadlines();
}

/// Stops at system calls end when they cannot be afforded, or when they come so fast that a sample which is
/// due finds no moment between them.
void Session::charge_for_stop(const trace::Stop& stop, const Stopwatch& stopwatch) {
    using enum trace::Stop::Kind;
    // To repeat the input, the program must stop at its system calls whatever that costs.
    if (reruns_ && is_syscall_stop(stop)) return;
    const bool is_tracked = controller_.tracer().masks(stop.pid) == trace::Masks::tracked;
    // Without `is_tracked`, the breakpoints in the C library stand in for those stops.
    const bool is_for_masks = is_tracked ? is_syscall_stop(stop) : stop.kind == breakpoint;
    if (analysis_->is_using_allowance() ||
        (analysis_->is_sweeping(stop.pid) && (is_for_masks || stop.kind == breakpoint || stop.kind == born)))
        return pace_.use_allowance(stopwatch.full_cost_ns());
    const std::uint64_t now = os::now_ns();
    if (stop.kind == debug_trap) return pace_.charge_sample(stopwatch.cost_ns(), now);
    const bool is_affordable = pace_.charge_syscall(stopwatch.cost_ns(), now) || analysis_->is_concluding();
    const bool starves_samples = now - os::millisecond > sample_due_ns_.value_or(UINT64_MAX);
    if (!is_for_masks || (is_affordable && !starves_samples)) return;
    if (control::Process* process = controller_.processes().find(stop.pid)) end_traps(*process);
    if (starves_samples) put_off_sample();
}

/// Keeps samples out of step with whatever the program does at intervals.
void Session::put_off_sample() {
    not_before_ns_ = os::now_ns() + sampler_.random(os::millisecond);
}

void Session::meet_deadlines() {
    const std::uint64_t now = os::now_ns();
    const bool is_late = now >= analysis_->deadline_ns().value_or(UINT64_MAX);
    if (!is_late && now < disarm_due_ns()) return;
    const Stopwatch stopwatch;
    const bool is_using_allowance = analysis_->is_using_allowance();
    if (is_late) {
        analysis_->on_deadline();
    } else {
        charge_for_slots();
        for (const control::Process* process : controller_.processes().all()) disarm(process->pid);
    }
    is_using_allowance ? pace_.use_allowance(stopwatch.cost_ns() / 2)
                       : pace_.charge_sample(stopwatch.cost_ns(), now);
}

/// Could the process have what is hunted?
bool Session::has_company(Pid pid) {
    const auto has_shared_memory = [&] {
        if (controller_.processes().all().size() == 1) return false;
        auto& known = controller_.processes().find(pid)->state<SharedMemoryState>();
        if (const std::uint64_t now = os::now_ns();
            !known.shares && now > known.checked_ns + longest_wait_ns) {
            known.shares = may_share_memory(pid);
            known.checked_ns = now;
        }
        return known.shares;
    };
    const bool has_company = controller_.tracer().threads(pid).size() > 1 ||
                             (request_.kind == HuntKind::sharing && has_shared_memory());
    saw_threads_ |= has_company;
    return has_company || request_.kind == HuntKind::waste;
}

/// A server waits in the kernel nearly all the time. Its stacks still show which code it runs between waits.
void Session::sample_idle_process() {
    constexpr std::size_t most_remembered = 1 << 12;
    std::vector<control::Process*> processes = controller_.processes().all();
    std::erase_if(processes, [&](const control::Process* each) { return !has_company(each->pid); });
    if (processes.empty()) return;
    control::Process& process = *processes[sampler_.random(processes.size())];
    const Pid pid = process.pid;
    const std::vector<Tid> threads = controller_.tracer().threads(pid);
    const Tid tid = threads[sampler_.random(threads.size())];
    const Stopwatch stopwatch;
    allow_traps(process);
    if (seen_asleep_.size() == most_remembered) seen_asleep_.clear();
    if (seen_asleep_.insert(tid).second)
        controller_.tracer().interrupt(tid, std::chrono::nanoseconds(longest_wait_ns));
    controller_.dispatch_waiting();
    switch_cost_.measure(tid, threads.size());
    if (sampler_.may_trap(pid) && !analysis_->deadline_ns()) {
        charge_for_slots();
        analysis_->sample_outside_code(pid, tid);
        armed_ns_ = os::now_ns();
    }
    pace_.charge_sample(stopwatch.cost_ns(), os::now_ns());
}

std::optional<Session::RunningThread> Session::choose_thread() {
    constexpr std::size_t most_probes = 16;
    trace::Tracer& tracer = controller_.tracer();
    std::vector<RunningThread> candidates;
    for (control::Process* process : controller_.processes().all()) {
        if (!has_company(process->pid)) continue;
        std::vector<Tid> threads = tracer.threads(process->pid);
        for (const auto& [tid, syscall] : tracer.syscalls().in_progress(process->pid))
            std::erase(threads, tid);
        for (const Tid tid : threads) candidates.push_back({process, tid});
    }
    const std::size_t count = candidates.size();
    for (std::size_t probes = 0; probes < most_probes && !candidates.empty(); ++probes) {
        std::swap(candidates[sampler_.random(candidates.size())], candidates.back());
        const RunningThread& chosen = candidates.back();
        if (os::status_field(chosen.tid, "State").value_or("").starts_with('R'))
            return RunningThread{chosen.process, chosen.tid, std::max<std::size_t>(count / (probes + 1), 1)};
        candidates.pop_back();
    }
    sampled_ns_ = os::now_ns();
    not_before_ns_ = sampled_ns_ + idle_wait_ns;
    return {};
}

void Session::take_sample(const RunningThread& thread) {
    constexpr double smoothing = 0.1;
    // Samples are cheaper, and so come faster, in some phases of a program than in others.
    const std::uint64_t now = os::now_ns();
    const auto interval_ns = static_cast<double>(now - std::exchange(sampled_ns_, now));
    usual_interval_ns_ += (usual_interval_ns_ == 0 ? 1 : smoothing) * (interval_ns - usual_interval_ns_);

    const Pid pid = thread.process->pid;
    if (request_.kind != HuntKind::races) meter_.start(thread.tid);
    const Stopwatch stopwatch;
    allow_traps(*thread.process);
    // Without stops at system calls, nothing tells of a library that has replaced another.
    if (now > modules_read_ns_ + module_check_period_ns) {
        modules_read_ns_ = now;
        thread.process->invalidate_modules();
    }
    const bool is_stopped =
        controller_.tracer().interrupt(thread.tid, std::chrono::nanoseconds(longest_wait_ns));
    const auto rate = request_.kind != HuntKind::races ? meter_.rate() : 1.0;
    // A thread that has stopped for a reason of its own may have a signal to take.
    sampled_thread_ = thread.tid;
    controller_.dispatch_waiting();
    const bool is_usable = is_stopped && sampled_thread_ == thread.tid && sampler_.may_trap(pid);
    const bool is_free = !analysis_->deadline_ns();
    // Time in the kernel would spoil the shares of waste.
    const auto ip = is_usable && is_free
                        ? sampler_.locate(pid, thread.tid, request_.kind == HuntKind::sharing)
                        : std::nullopt;
    switch_cost_.measure(thread.tid, controller_.tracer().threads(pid).size());
    if (is_free && sampler_.may_trap(pid)) {
        charge_for_slots();
        if (!ip)
            analysis_->sample_outside_code(pid, thread.tid);
        else if (rate)
            analysis_->sample(
                {pid, thread.tid, *ip, *rate * usual_interval_ns_ * static_cast<double>(thread.candidates)});
        armed_ns_ = os::now_ns();
    }
    pace_.charge_sample(stopwatch.cost_ns(), os::now_ns());
    put_off_sample();
}

/// While a slot is on, a processor may run repeated instructions, as in a large `memcpy`, many times slower,
/// and each switch of threads is dearer. So slots are charged for that share of the time, and may not stay
/// long.
double Session::share_of_slots() const noexcept {
    return std::min(sampler_.share_repeating() + switch_cost_.share(), 1.0);
}

std::uint64_t Session::disarm_due_ns() const noexcept {
    // What the budget earns in this time. A trial of sharing is of no use unless it gets to its end.
    const std::uint64_t period_ns = (request_.kind == HuntKind::sharing ? 120 : 15) * os::millisecond;
    const auto most_cost_ns = static_cast<double>(pace_.earned_in(period_ns));
    constexpr double least_share = 0.002;
    const double share = share_of_slots();
    if (!armed_ns_ || share < least_share || analysis_->is_using_allowance()) return UINT64_MAX;
    return *armed_ns_ + static_cast<std::uint64_t>(most_cost_ns / share);
}

void Session::charge_for_slots() {
    const std::uint64_t now = os::now_ns();
    const auto time_ns = static_cast<double>(std::min(now, disarm_due_ns()) - armed_ns_.value_or(now));
    pace_.charge_sample(static_cast<std::uint64_t>(time_ns * share_of_slots()), now);
    armed_ns_.reset();
}

void Session::disarm(Pid pid) {
    analysis_->cancel(pid);
    analysis_->arm(pid);
    // Even an event that is off makes a switch dearer.
    constexpr double share_worth_closing = 0.1;
    if (switch_cost_.share() > share_worth_closing)
        for (const Tid tid : controller_.tracer().threads(pid))
            controller_.tracer().free_spare_registers(tid);
}

/// No slot traps on what a system call reads, and that makes a store no waste.
control::Needs Session::needs_of_traps() const {
    return {.lifecycle = true, .traps = request_.kind == HuntKind::waste, .sigtraps = true};
}

control::Needs Session::needs(control::Process& process) {
    return sampler_.may_trap(process.pid) ? needs_of_traps() : control::Needs{.lifecycle = true};
}

void Session::allow_traps(control::Process& process) {
    controller_.require(process.pid, needs_of_traps());
    sampler_.allow_traps(process, true);
}

void Session::end_traps(control::Process& process) {
    const Pid pid = process.pid;
    if (controller_.tracer().masks(pid) == trace::Masks::untouched) return;
    // The controller would keep stopping such a process.
    if (control::may_use_ptrace(process)) return;
    const Stopwatch stopwatch;
    controller_.pause(process);
    controller_.dispatch_waiting();
    disarm(pid);
    if (control::Process* same = controller_.processes().find(pid)) sampler_.allow_traps(*same, false);
    controller_.review(pid);
    pace_.charge_sample(stopwatch.cost_ns(), os::now_ns());
}

void Session::after_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    if (stop.tid == sampled_thread_) sampled_thread_ = Tid();
    const bool is_known = controller_.processes().find(stop.pid) != nullptr;
    if (stop.kind == born && stop.pid == stop.parent && is_known) {
        saw_threads_ = true;
        if (pace_.has_allowance()) allow_traps(*controller_.processes().find(stop.pid));
    }
    analysis_->after_stop(stop);
    if (stop.kind == exec || (stop.kind == ended && !is_known)) analysis_->cancel(stop.pid);
    if (stop.kind == born) analysis_->arm(stop.pid, stop.tid);
    if (stop.kind == exec && runs_32_bit_program(stop.pid)) {
        tell_of_leaving(stop.pid, "runs a 32-bit program");
        controller_.leave(stop.pid);
    }
    if (stop.kind != suspended || first_exit_) return;
    log_.deliver(Suspended{stop.signal});
    log_.publish();
}

void Session::on_stop(const trace::Stop& stop) {
    if (!since_stop_) since_stop_.emplace();
    if (stop.kind != trace::Stop::Kind::debug_trap || controller_.processes().find(stop.pid) == nullptr)
        return;
    for (const arch::Slot& slot : stop.fired) analysis_->on_trap(stop, slot);
    analysis_->arm(stop.pid, stop.tid);
}

void Session::on_leave(control::Process& process, std::string_view hazard) {
    analysis_->cancel(process.pid);
    if (!hazard.empty()) tell_of_leaving(process.pid, hazard);
}

void Session::tell_of_leaving(Pid pid, std::string_view reason) {
    log_.warn_of_gap("process-left",
                     fmt::format("the hunt has left process {}, which {}", pid.value, reason));
    log_.publish();
}

Verdicts Session::verdicts() {
    return judge(tally_, {.from = request_.options.from, .not_from = request_.options.not_from});
}

void Session::summarize() {
    Summary summary{.exit = first_exit_ ? first_exit_ : controller_.exit_status(), .time_ns = os::now_ns()};
    Verdicts judged = verdicts();
    Coverage& coverage = summary.coverage.emplace(analysis_->coverage());
    coverage.runs = reruns_ ? reruns_->count() : 1;
    coverage.left_out = judged.left_out;
    const bool suggests_runs = judged.certain() == 0 && coverage.shared != 0 && !reruns_ && summary.exit;
    for (Finding& finding : judged.findings) log_.deliver(std::move(finding));
    for (std::string& warning : controller_.modules().take_warnings())
        log_.warn("debug-info", std::move(warning));
    if (request_.kind != HuntKind::waste && !saw_threads_)
        log_.warn("single-thread", "the program was never seen with a second thread");
    if (suggests_runs)
        log_.notice("more-runs",
                    "threads shared memory in this run: with --runs 10, later runs hold them where they did");
    summary.samples = analysis_->samples();
    summary.weighted_by = meter_.counts() ? "instructions" : "time";
    log_.finish(std::move(summary));
}

}  // namespace trapline::hunt
