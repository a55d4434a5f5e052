// The search for races. A command is swept for as long as its allowance lasts. Beside that, and in a process
// that we have attached to, each sample is a round that holds one thread.
#include "hunt/analysis.hpp"
#include "hunt/candidates.hpp"
#include "hunt/exemptions.hpp"
#include "hunt/sweep.hpp"
#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

/// How long candidates wait for a thread.
constexpr std::uint64_t candidate_wait_ns = 10 * os::millisecond;

/// About what a round costs besides its hold.
constexpr std::uint64_t round_cost_ns = 200'000;

bool can_race(const Program& program, const arch::Registers& registers, const arch::Preview& preview,
              Range range) {
    const bool may_be_copying = preview.repeats || range.size() > sizeof(Address);
    return !preview.atomic && !is_own_memory(registers, range) && !is_constant(program->space, range.begin) &&
           (may_be_copying || !is_in_runtime(program->space, registers.ip()));
}

/// Most accesses are to memory that one thread has to itself, so a round's first hold is short. The slots
/// then stay, which costs nothing, and an instruction whose memory proves to be shared gets longer holds
/// later.
class Races final : public Analysis {
public:
    Races(Sampler& sampler, Tally& tally, Pace& pace) : Analysis(sampler, tally), pace_(pace) {}

    std::uint64_t samples() const noexcept override { return holds_.count(); }
    Coverage coverage() const override { return history_.coverage(); }

    void begin_run(std::uint64_t run) override {
        plan_ = SweepPlan::for_run(run, history_, sampler());
        candidates_by_process_.clear();
    }

    void sample(const SamplePoint& moment) override {
        const auto& [pid, tid, ip, weight] = moment;
        begin_round(pid, tid, true);
        if (deadline_ns_) return;
        arm(pid, tid);
        const auto sampled = sampler().pick(pid, tid, can_race);
        if (!sampled) return;
        // A timer finds the hottest code again and again.
        if (history_.was_tried(site_of(sampled->program, sampled->ip())))
            spent_ns_[by_timer] += 4 * round_cost_ns;
        if (const auto registers = sampler().tracer().registers(tid)) hold(tid, *registers);
    }

    void sample_outside_code(Pid pid, Tid tid) override { begin_round(pid, tid, false); }

    void after_stop(const trace::Stop& stop) override {
        using enum trace::Stop::Kind;
        if (stop.kind == born && stop.pid == stop.parent) on_new_thread(stop);
        // A thread that is being killed must not stay parked.
        const bool is_dying = stop.kind == ended || stop.kind == exiting || stop.kind == crash;
        if (is_dying && holds_.find(stop.tid) != nullptr) cancel(stop.pid);
        Sweep* sweep = sweep_of(stop.pid);
        if (sweep != nullptr && stop.kind == ended) sweep->on_end(stop.tid);
        if (sweep == nullptr || stop.kind != breakpoint) return;
        sweep->on_breakpoint(stop);
        if (sweep->deadline_ns() && !waiting_at_.empty()) end_wait();
        to_arm_.insert(stop.pid);
    }

    void on_trap(const trace::Stop& stop, const arch::Slot& slot) override {
        if (slot.access == Access::execute) {
            if (std::ranges::count(slots_of(stop.pid, stop.tid), slot) != 0) on_candidate(stop);
            return;
        }
        holds_.on_trap(stop, slot);
        if (held_ == Tid() || holds_.find(held_) != nullptr) return;
        // This race is known now: give other instructions their turn.
        candidates_->charge(origin_, 10 * candidate_wait_ns);
        release();
    }

    void before_resuming() override {
        if (!pace_.has_allowance())
            for (const Pid pid : std::exchange(swept_, {})) end_sweep(pid);
        for (const Pid pid : std::exchange(to_arm_, {})) arm(pid);
    }

    bool is_sweeping(Pid pid) const override { return sweep_of(pid) != nullptr; }
    bool is_using_allowance() const override { return sweeps_deadline_ns() != UINT64_MAX; }

    std::optional<std::uint64_t> deadline_ns() const noexcept override {
        const std::uint64_t first_ns = std::min(deadline_ns_.value_or(UINT64_MAX), sweeps_deadline_ns());
        return first_ns != UINT64_MAX ? std::optional(first_ns) : std::nullopt;
    }

    void on_deadline() override {
        if (deadline_ns_ && os::now_ns() >= *deadline_ns_) end_round();
        for (const Pid pid : swept_) {
            Sweep* sweep = sweep_of(pid);
            if (sweep == nullptr || os::now_ns() < sweep->deadline_ns().value_or(UINT64_MAX)) continue;
            sweep->on_deadline();
            to_arm_.insert(pid);
        }
    }

    void cancel(Pid pid) override {
        if (candidates_ != nullptr && candidates_->program()->pid == pid) {
            end_round();
            candidates_ = nullptr;
        }
        if (Sweep* sweep = sweep_of(pid)) sweep->release_all();
        holds_.cancel(pid);
    }

private:
    /// The ways to find an access. Each gets the same time.
    enum Round : std::uint8_t { by_timer, at_new_candidates, at_suspects };

    Sweep* sweep_of(Pid pid) const noexcept {
        const control::Process* process = sampler().controller().processes().find(pid);
        return process != nullptr ? process->data<Sweep>() : nullptr;
    }

    std::uint64_t sweeps_deadline_ns() const noexcept {
        std::uint64_t first_ns = UINT64_MAX;
        for (const Pid pid : swept_)
            if (const Sweep* sweep = sweep_of(pid))
                first_ns = std::min(first_ns, sweep->deadline_ns().value_or(UINT64_MAX));
        return first_ns;
    }

    void on_new_thread(const trace::Stop& stop) {
        control::Controller& controller = sampler().controller();
        control::Process* process = controller.processes().find(stop.pid);
        if (process == nullptr || !pace_.has_allowance() || !sampler().may_trap(stop.pid)) return;
        std::erase_if(swept_, [&](Pid pid) { return sweep_of(pid) == nullptr; });
        process->invalidate_modules();
        if (swept_.insert(stop.pid).second)
            process->attach(std::make_shared<Sweep>(
                controller.pause(*process), SweepTools{sampler(), reader_, holds_, history_, pace_}, plan_));
        // The creator is on its way out of the system call.
        if (sampler().tracer().interrupt(stop.creator, std::chrono::milliseconds(200)))
            sweep_of(stop.pid)->learn(sampler().unwind(stop.pid, stop.creator));
        sweep_of(stop.pid)->on_birth(stop.creator, stop.tid);
    }

    void end_sweep(Pid pid) {
        cancel(pid);
        if (control::Process* process = sampler().controller().processes().find(pid))
            process->attach<Sweep>(nullptr);
    }

    std::vector<arch::Slot> slots_of(Pid pid, Tid tid) const override {
        if (waiting_at_.empty() || candidates_->program()->pid != pid) return holds_.slots_of(pid, tid);
        std::vector<arch::Slot> slots;
        for (const Address instruction : waiting_at_)
            slots.push_back({{instruction, instruction + 1}, Access::execute});
        return slots;
    }

    bool is_held(Tid tid) const override { return holds_.find(tid) != nullptr; }

    void suspect(Pid pid, Address first, Address second, std::uint64_t delay_ns) {
        const auto candidates = candidates_by_process_.find(pid);
        if (candidates == candidates_by_process_.end()) return;
        for (const Address instruction : {first, second}) candidates->second.suspect(instruction, delay_ns);
    }

    /// Sets no deadline if it is the timer's turn.
    void begin_round(Pid pid, Tid tid, bool can_step) {
        if (candidates_ != nullptr) cancel(candidates_->program()->pid);
        std::erase_if(candidates_by_process_,
                      [&](const auto& entry) { return !sampler().tracer().traces(entry.first); });
        const debuginfo::RawStack unwound = sampler().unwind(pid, tid);
        const Program program = sampler().program(pid);
        candidates_ = &candidates_by_process_.try_emplace(pid, program).first->second;
        if (candidates_->program() != program) *candidates_ = CandidateBreakpoints(program);
        candidates_->learn(unwound);
        if (Sweep* sweep = sweep_of(pid)) sweep->learn(unwound);

        for (int tries = 0; tries < 2 && waiting_at_.empty(); ++tries) {
            round_ =
                static_cast<Round>(std::min_element(spent_ns_.begin() + (can_step ? 0 : 1), spent_ns_.end()) -
                                   spent_ns_.begin());
            spent_ns_[round_] += round_cost_ns;
            if (round_ != by_timer) waiting_at_ = candidates_->choose(round_ == at_suspects, reader_);
            if (can_step) break;
        }
        if (!waiting_at_.empty()) wait(candidate_wait_ns);
    }

    void wait(std::uint64_t period_ns) {
        arm(candidates_->program()->pid);
        began_ns_ = os::now_ns();
        deadline_ns_ = began_ns_ + period_ns;
    }

    void end_round() {
        if (deadline_ns_) held_ != Tid() ? release() : end_wait();
    }

    void end_wait() {
        const std::uint64_t waited_ns = os::now_ns() - began_ns_;
        for (const Address instruction : std::exchange(waiting_at_, {}))
            candidates_->charge(instruction, waited_ns);
        // The wait has cost the program nothing, but other rounds could have been made meanwhile.
        spent_ns_[round_] += pace_.earned_in(waited_ns);
        deadline_ns_.reset();
    }

    void on_candidate(const trace::Stop& stop) {
        end_wait();
        arm(stop.pid, stop.tid);
        candidates_->charge(stop.registers.ip(),
                            (hold(stop.tid, stop.registers) ? 1 : 10) * candidate_wait_ns);
    }

    bool hold(Tid tid, const arch::Registers& registers) {
        origin_ = registers.ip();
        Hold hold{candidates_->program(), tid, origin_};
        for (PendingAccess& pending :
             sampler().pending(hold.program, registers, candidates_->callee_of(origin_), can_race))
            hold.accesses.push_back({std::move(pending), {site_of(hold.program, origin_)}});
        if (hold.accesses.empty()) return false;
        holds_.add(std::move(hold));
        held_ = tid;
        wait(candidates_->hold_ns(origin_));
        return true;
    }

    void release() {
        const std::uint64_t now = os::now_ns();
        // More than that is the wait for a processor on a busy machine.
        const std::uint64_t held_ns = std::min(now, *deadline_ns_ + round_cost_ns) - began_ns_;
        holds_.release(std::exchange(held_, Tid()));
        pace_.charge_sample(held_ns, now);
        spent_ns_[round_] += held_ns;
        deadline_ns_.reset();
    }

    Pace& pace_;
    History history_;
    CodeReader reader_;
    Holds holds_{sampler(), tally(), history_, std::bind_front(&Races::suspect, this)};

    SweepPlan plan_;
    std::set<Pid> swept_;
    std::set<Pid> to_arm_;

    std::map<Pid, CandidateBreakpoints> candidates_by_process_;
    CandidateBreakpoints* candidates_ = nullptr;  ///< Of the process that the latest round is in.
    Round round_ = by_timer;
    std::array<std::uint64_t, 3> spent_ns_{};
    std::vector<Address> waiting_at_;
    Tid held_;            ///< By the round, until the deadline.
    Address origin_ = 0;  ///< Where.
    std::uint64_t began_ns_ = 0;
    std::optional<std::uint64_t> deadline_ns_;
};

}  // namespace

std::unique_ptr<Analysis> find_races(Sampler& sampler, Tally& tally, Pace& pace) {
    return std::make_unique<Races>(sampler, tally, pace);
}

}  // namespace trapline::hunt
