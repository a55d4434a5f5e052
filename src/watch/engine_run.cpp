#include "watch/engine_run.hpp"

#include <fmt/format.h>
#include <linux/capability.h>
#include <unistd.h>

#include <thread>

#include "os/clock.hpp"
#include "os/permissions.hpp"
#include "watch/arm.hpp"
#include "watch/engine_choice.hpp"
#include "watch/patching.hpp"

namespace trapline::watch {
namespace {

constexpr std::uint64_t tick_ns = 4 * os::millisecond;
constexpr std::uint64_t survey_period_ns = 200 * os::millisecond;

/// How long a trap may take to reach us from a thread that has lost its processor.
constexpr std::uint64_t trap_delay_ns = 50 * os::millisecond;

/// So many stops are worth their cost, for the values and the script's frames that they give. A summary needs
/// only a sample of those frames, and the bpf engine has the values too.
constexpr std::uint64_t traps_before_flood = 10'000;
constexpr std::uint64_t traps_before_flood_of_sums = 2'500;

WatchInfo describe_watch(const expr::Spec& spec, std::size_t watch, const control::Process* process) {
    WatchInfo info{.watch = spec.text, .access = spec.access, .cover = WatchInfo::Cover::pending};
    if (process == nullptr) return info;
    WatchSet& watches = WatchSet::of(*process);
    if (const expr::Place* shape = watches.names().shape(watch)) {
        info.size = shape->range.size();
        info.type = expr::type_name(*shape);
    }
    for (const auto& [id, instance] : watches.instances()) {
        const WatchedRange* range = instance.watch == watch ? watches.plan().find(instance.data) : nullptr;
        if (range == nullptr) continue;
        info.cover = range->cover;
        info.address = range->place.range.begin;
        break;
    }
    return info;
}

}  // namespace

bool EngineRun::Interval::is_due(std::uint64_t now_ns) noexcept {
    if (now_ns < done_ns + period_ns) return false;
    done_ns = now_ns;
    return true;
}

EngineRun::EngineRun(Engine kind, control::Controller& controller, Reporter& reporter, run::RunLog& log,
                     run::Controls& controls)
    : kind_(kind),
      request_(reporter.request()),
      controller_(controller),
      reporter_(reporter),
      log_(log),
      controls_(controls),
      reader_(kind, controller, stacks_, reporter, log),
      sources_(request_, controller, reader_, log),
      crashes_(controller, stacks_, reporter),
      triggers_(controller, sources_, stacks_, reporter, log) {}

void EngineRun::arm() {
    // Its time is before that of any hit.
    Start start = run::start_now(request_.target);
    // A handler must not find its thread in a trampoline.
    if (!request_.launches() && !request_.options.patch) controller_.tracer().pass_signals_at_once();
    const std::vector<control::Process*> roots = controller_.processes().all();
    for (control::Process* process : roots) {
        // Another engine may have been tried.
        Names names = std::move(WatchSet::of(*process).names());
        process->clear_data();
        process->attach(
            std::make_shared<WatchSet>(*process, std::move(names), sources_.plan_rules(), reporter_));
    }
    if (roots.size() == 1 && !request_.target.whole_machine && !triggers_.must_follow(*roots.front()))
        filter_in_engine(request_, *roots.front(), engine());
    Arming arming(request_, controller_, engine(), reader_, sources_, triggers_);
    for (control::Process* process : roots)
        if (const auto refusal = arming.arm(*process))
            log_.warn("crash-not-seen", fmt::format("a crash will not be seen: {}", refusal->what()));
    announce(std::move(start));
}

void EngineRun::announce(Start start) {
    const WatchOptions& options = request_.options;
    if (options.budget) budget_.emplace(*options.budget, kind_, controller_, engine(), reader_, sources_);
    if (options.budget &&
        (options.stop_at_hit || options.selection.last || !options.selection.condition.empty()))
        log_.warn("budget-may-miss",
                  "if --budget has to turn the watch off at times, the one bad write may be missed");

    const std::vector<control::Process*> processes = controller_.processes().all();
    start.engine = to_string(kind_);
    if (const auto command = controller_.command())
        start.pids = {*command};
    else
        for (const control::Process* process : processes) start.pids.push_back(process->pid);
    const control::Process* first = processes.empty() ? reader_.template_process() : processes.front();
    for (std::size_t watch = 0; watch < request_.specs.size(); ++watch)
        start.watches.push_back(describe_watch(request_.specs[watch], watch, first));
    const auto traps_in_kernel = [](const WatchInfo& watch) {
        return arch::traps_on_kernel_access(watch.address.value_or(0));
    };
    start.sees_kernel =
        engine().abilities().sees_kernel && std::ranges::all_of(start.watches, traps_in_kernel);
    reporter_.start(std::move(start));
    if (reader_.compares_after_syscalls())
        log_.notice("slow",
                    "for true old values the program stops at every system call; the bpf engine, or "
                    "picking hits by `new` alone, avoids that");

    const std::uint64_t now = os::now_ns();
    if (options.duration) deadline_ns_ = now + options.duration->count();
    drain_ = {options.patch ? 0 : tick_ns / 2, now};
    survey_ = {survey_period_ns, now};
    warn_of_sigkill();
    hint_at_cost();
}

void EngineRun::run() {
    controller_.run(*this);
    if (budget_) budget_->end();
    if (patch::Patcher* patcher = reader_.patcher()) patcher->end();
    if (!reporter_.has_enough() && compares_values()) compare_values_at_end();
    // A pointer may have changed without a trap since the last sweep.
    controller_.dispatch_waiting();
    if (!reporter_.has_enough() && !reporter_.stopper()) triggers_.sweep();
    controller_.stop_all();
    if (const auto stopper = reporter_.stopper()) controller_.leave(*stopper, true);
    controller_.leave_all();
}

std::optional<double> EngineRun::finish() {
    has_finished_ = true;
    reader_.finish();
    return budget_ ? std::optional(budget_->account(log_)) : std::nullopt;
}

bool EngineRun::is_done() {
    if (controls_.stop || reporter_.has_enough() || (deadline_ns_ && os::now_ns() >= *deadline_ns_))
        return true;
    return !request_.launches() && !request_.target.whole_machine &&
           !controller_.processes().any_thread_is_selected();
}

control::Client::Wait EngineRun::before_wait() {
    const bool has_resumed = budget_ && budget_->update();
    if (has_resumed && engine().abilities().stops) triggers_.check_pointers();
    // These hits cannot wait in the engine, so the program must.
    if (sources_.stops_at_hits() && controller_.tracer().traces_any()) log_.await_host(controls_.stop);
    patch::Patcher* patcher = reader_.patcher();
    if (patcher != nullptr && !controller_.tracer().has_waiting()) patcher->before_resuming();
    return {std::chrono::nanoseconds(budget_ || patcher != nullptr ? tick_ns / 4 : tick_ns)};
}

void EngineRun::sleep(std::chrono::nanoseconds /*limit*/) {
    const std::uint64_t now = os::now_ns();
    const std::uint64_t limit_ns =
        budget_ ? std::clamp(budget_->due_ns(), now, now + tick_ns) - now : tick_ns;
    if (log_.is_full() || (budget_ && !budget_->allows_work()))
        std::this_thread::sleep_for(std::chrono::nanoseconds(std::min(limit_ns, os::millisecond)));
    else
        engine().wait(std::chrono::nanoseconds(limit_ns));
    drain_.done_ns = 0;
}

void EngineRun::on_stop(const trace::Stop& stop) {
    if (stop.kind != trace::Stop::Kind::suspended) return;
    if (!has_finished_) reader_.catch_up();
    reporter_.suspended(stop.signal);
}

/// At once, so that the process stays stopped at its hit even if something fails before the run has ended.
void EngineRun::after_stop(const trace::Stop& /*stop*/) {
    if (const auto stopper = reporter_.stopper()) controller_.leave(*stopper, true);
}

void EngineRun::after_wait(const trace::Stop* /*stop*/) {
    const std::uint64_t now = os::now_ns();
    if ((budget_ && !budget_->allows_work()) || !drain_.is_due(now)) return;
    patch::Patcher* patcher = reader_.patcher();
    if (engine().abilities().stops || patcher != nullptr) engine().sync();
    reader_.drain();
    if (patcher != nullptr && !reporter_.has_enough()) patcher->patch_hot_code();
    // What follows changes plans or compares values, for which no stop may be waiting.
    const bool has_waiting = controller_.tracer().has_waiting();
    if (has_waiting) drain_.done_ns = 0;
    if (!has_waiting && !log_.is_backlogged()) {
        if (reader_.suspects_unseen() && now >= confirm_unseen_ns_) {
            if (patcher != nullptr) patcher->finish_writes();
            if (reader_.try_to_catch_up()) reader_.confirm_unseen();
        }
        if (survey_.is_due(now)) survey();
    }
    if (controls_.flush_last.exchange(false)) {
        reader_.flush();
        reporter_.flush_last();
    }
    for (const std::string& warning : controller_.modules().take_warnings()) log_.warn("debug-info", warning);
    log_.publish();
}

void EngineRun::survey() {
    if (compares_values()) reader_.look_for_unseen();
    sources_.look_for_unseen();
    confirm_unseen_ns_ = os::now_ns() + trap_delay_ns;
    triggers_.sweep();
    if (patch::Patcher* patcher = reader_.patcher()) patcher->survey();
    remove_ended_processes();
    warn_of_sigkill();
    hint_at_cost();
    reporter_.progress();
}

/// A write that we are not told of would look like a change with no hit.
bool EngineRun::compares_values() const {
    const Target& target = request_.target;
    return !budget_ && !request_.options.raw_traps && !request_.options.exclude_user &&
           !target.whole_machine && target.cpus.empty() && target.threads.empty();
}

/// Does nothing while the host is behind, since catching up could then drop hits.
void EngineRun::compare_values_at_end() {
    controller_.stop_all();
    if (!reader_.try_to_catch_up()) return;
    sources_.look_for_unseen();
    reader_.look_for_unseen();
    if (!reader_.suspects_unseen()) return;
    std::this_thread::sleep_for(std::chrono::nanoseconds(tick_ns));
    if (!reader_.try_to_catch_up()) return;
    reader_.hits().flush();
    reader_.confirm_unseen();
}

/// The engine's news of an end can be lost.
void EngineRun::remove_ended_processes() {
    std::vector<Pid> ended;
    for (const control::Process* process : controller_.processes().all())
        if (!process->followed && kill(process->pid.value, 0) != 0 && errno == ESRCH)
            ended.push_back(process->pid);
    if (ended.empty() || !reader_.try_to_catch_up()) return;
    for (const Pid pid : ended) controller_.processes().remove(pid);
}

/// Page protection that stops at system calls has a notice of its own.
void EngineRun::warn_of_sigkill() {
    const auto would_die = [&](const control::Process* process) {
        return controller_.tracer().masks(process->pid) != trace::Masks::untouched &&
               process->data<WatchSet>() != nullptr;
    };
    if (has_warned_of_sigkill_ || sources_.has_announced_syscall_stops() || request_.launches() ||
        std::ranges::none_of(controller_.processes().all(), would_die))
        return;
    has_warned_of_sigkill_ = true;
    log_.notice("kill-unsafe", fmt::format("after a SIGKILL of process {} the program would die of SIGTRAP; "
                                           "any other signal leaves it unharmed",
                                           getpid()));
}

bool EngineRun::change_engine(std::span<const Engine> kinds) {
    may_change_engine_ = false;
    for (const Engine kind : kinds) {
        std::unique_ptr<capture::Engine> next;
        try {
            next = open_engine(kind, request_, controller_, reader_);
        } catch (const Error&) {
            continue;
        }
        controller_.stop_all();
        if (!sources_.hand_over(std::move(next))) continue;
        kind_ = kind;
        budget_hint_ = {};
        log_.notice(
            "engine-changed",
            fmt::format(
                "after a flood of {} traps the {} engine takes over, so that the program no longer stops "
                "at each{}{}; --engine ptrace would go on stopping",
                reader_.traps(), to_string(kind),
                kind == Engine::perf ? "; values may now be unknown or approximate" : "",
                runs_python(controller_.processes()) ? "; later hits have no Python frames" : ""));
        return true;
    }
    return false;
}

/// Traps that take most of the program's time are a flood.
void EngineRun::hint_at_cost() {
    if (budget_) return;
    const std::vector<Engine> cheaper = kind_ == Engine::ptrace && may_change_engine_
                                            ? engines_for_flood(request_, controller_.processes())
                                            : std::vector<Engine>();
    const bool loses_little = request_.options.summary_only && os::has_capability(CAP_BPF);
    if (!cheaper.empty() &&
        reader_.traps() < (loses_little ? traps_before_flood_of_sums : traps_before_flood))
        return;
    std::vector<Pid> pids;
    for (const control::Process* process : controller_.processes().all()) pids.push_back(process->pid);
    const auto hint = budget_hint_.update(kind_, reader_.traps(), pids);
    if (hint && !change_engine(cheaper)) log_.notice("slow", *hint + hint_at_patching(request_));
}

}  // namespace trapline::watch
