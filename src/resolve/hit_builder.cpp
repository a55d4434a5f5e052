#include "resolve/hit_builder.hpp"

#include "resolve/hit_fields.hpp"
#include "resolve/touched_ranges.hpp"
#include "resolve/unseen.hpp"

namespace trapline::resolve {
namespace {

ValueTracker::Accessor accessor_of(const AccessInProcess& access) {
    return {access.event.tid, access.event.time_ns, access.record.stopped};
}

/// What the range held before the instruction, without the bytes that only the last value seen vouches for.
KnownBytes verified_before(const Transition& transition) {
    KnownBytes before = transition.before();
    before.known &= ~transition.assumed_before();
    return before;
}

/// Returns whether the trap has cast doubt on the last value seen.
bool set_transition_values(PendingHit& pending, bool is_contested) {
    const Transition& transition = pending.transition;
    const expr::Place& place = pending.watched->place;
    const KnownBytes& before = transition.before();
    const KnownBytes& after = transition.after();
    const auto set_part = [&](const expr::Place& part) {
        pending.reported = after.mask(part.range);
        // Elsewhere in contested memory, a change is more likely a rival's whose trap is on its way.
        const bool doubts = (transition.changed_unseen() & (is_contested ? pending.reported : ~0ULL)) != 0;
        KnownBytes old = doubts ? verified_before(transition) : before;
        // After a reversible update, the old value is confirmed or marked together with the new one.
        if (!transition.is_reversible())
            old.known &= ~(pending.unconfirmed_before & transition.assumed_before());
        set_values(pending.hit, part, old.view(part.range), after.view(part.range));
        return doubts;
    };
    if (expr::is_scalar(place)) return set_part(place);
    const Range touched = before.hull(transition.touched());
    return set_part(member_touched(place, touched, before.view(touched), after.view(touched)));
}

/// The kernel names its functions that copy by their direction, as in `copy_to_user` and `_copy_from_iter`.
std::optional<Access> direction_of_copy(const Stack& stack) {
    constexpr std::array to{"to_user", "to_iter", "put_user", "clear_user", "iov_iter_zero", "copyout"};
    constexpr std::array from{"from_user", "from_iter", "get_user", "strnlen_user", "copyin"};
    for (const Frame& frame : stack) {
        if (frame.address && !arch::is_kernel_address(*frame.address)) break;
        const auto is_in_name = [&](const char* part) {
            return frame.function.find(part) != std::string::npos;
        };
        if (std::ranges::any_of(to, is_in_name)) return Access::write;
        if (std::ranges::any_of(from, is_in_name)) return Access::read;
    }
    return {};
}

}  // namespace

HitBuilder::HitBuilder(const Settings& settings, const ValueTracker& values, stacks::StackService& stacks,
                       Output& output)
    : settings_(settings),
      values_(values),
      output_(output),
      stack_(stacks),
      queue_(output),
      repeated_(values, stacks) {}

void HitBuilder::on_access(const ProcessView& process, const capture::Event& event) {
    const auto& record = std::get<capture::MemoryAccess>(event.what);
    if (const auto* touched = std::get_if<capture::TouchedRanges>(&record.where)) {
        on_touched(process, event, *touched);
        return;
    }
    for (const capture::FiredSlot& fired : traps_.slots_touched(process, event, record.slot())) {
        const auto trap = traps_.decode(process, event, fired);
        if (!trap || repeated_.take(*trap)) continue;
        repeated_.pass_on(queue_);
        if (trap->evidence.slot.access == Access::execute) {
            add_without_values(*trap);
        } else {
            for (const auto* watched : trap->ranges) on_trap(*trap, *watched);
            release(event.time_ns);
        }
    }
}

std::optional<Hit> HitBuilder::describe_repeats(const ProcessView& process, const capture::Event& event) {
    const auto trap = traps_.decode(process, event, std::get<capture::MemoryAccess>(event.what).slot());
    if (!trap || trap->ranges.size() != 1) return {};
    PendingHit pending{.watched = *trap->ranges.front()};
    const WatchedRange& watched = *pending.watched;
    const arch::Effect* effect = trap->evidence.effect;
    // Any number of jumps can lead to where the thread stands.
    const bool traps_once = effect != nullptr ? !effect->repeat && !effect->sparse && !effect->exclusive &&
                                                    !effect->sp_before_jump
                                              : watched.access == Access::execute;
    const bool has_whole_slot =
        watched.slots.size() == 1 && watched.slots[0].range == trap->evidence.slot.range;
    pending.hit.access = effect != nullptr ? effect->access : watched.access;
    if (!traps_once || !has_whole_slot || watched.call || !watched.reports(pending.hit.access) ||
        !describe(trap->access, pending))
        return {};
    set_values(pending.hit, watched.place, {}, {});
    return std::move(pending.hit);
}

void HitBuilder::advance(std::uint64_t time_ns) {
    repeated_.pass_on(queue_);
    confirmer_.advance(time_ns);
    queue_.close_overdue(time_ns);
    queue_.release(time_ns);
}

void HitBuilder::close_finished_hits() {
    queue_.close_finished();
    release(0);
}

void HitBuilder::flush() {
    repeated_.pass_on(queue_);
    repeated_.forget();
    confirmer_.advance(UINT64_MAX);
    queue_.close_all();
    queue_.release(UINT64_MAX);
}

void HitBuilder::add_without_values(const DecodedTrap& trap) {
    const arch::Effect* effect = trap.evidence.effect;
    for (const auto* entry : trap.ranges) {
        const WatchedRange& watched = **entry;
        if (effect != nullptr && !watched.reports(effect->access)) continue;
        PendingHit& pending = queue_.push(*entry, trap.access.record.stopped);
        if (!describe(trap.access, pending)) continue;
        pending.hit.access = watched.access;
        set_values(pending.hit, watched.place, {}, {});
        evaluate(trap.access, pending);
    }
    release(trap.access.event.time_ns);
}

PendingHit& HitBuilder::begin_hit(const DecodedTrap& trap, const std::shared_ptr<WatchedRange>& watched) {
    const ValueTracker::Accessor accessor = accessor_of(trap.access);
    const arch::Effect* effect = trap.evidence.effect;
    if (effect == nullptr || writes(effect->access)) {
        if (const auto read_ns = ValueTracker::retract_late_read(*watched, accessor.time_ns))
            queue_.retract_value(*watched, *read_ns);
        if (const auto found_ns = ValueTracker::retract_found_change(*watched, trap.evidence, accessor))
            queue_.retract_found_change(
                *watched, Transition::bytes_touched(watched->value.range(), trap.evidence), *found_ns);
    }
    PendingHit& pending = queue_.push(watched, accessor.stopped);
    values_.start(*watched, pending.transition, trap.fired, trap.access.record.timing, accessor.time_ns);
    pending.unconfirmed_before = watched->value.unconfirmed();
    return pending;
}

void HitBuilder::on_trap(const DecodedTrap& trap, const std::shared_ptr<WatchedRange>& watched) {
    const AccessInProcess& access = trap.access;
    const ValueTracker::Accessor accessor = accessor_of(access);
    PendingHit* const continued = queue_.find_continued(trap, *watched);
    PendingHit& pending = continued != nullptr ? *continued : begin_hit(trap, watched);
    Transition& transition = pending.transition;
    transition.add(trap.evidence);
    pending.hit.access = transition.access().value_or(watched->access);
    const bool repeats_on = queue_.note_trap(pending, trap);
    if (transition.touched() == 0) return;

    if (transition.access() != Access::read) {
        const auto rivalry = ValueTracker::note_write(*watched, transition, accessor, continued != nullptr);
        if (rivalry.follows_rival) queue_.mark_racing_hits(pending, accessor);
        if (rivalry.begins_overwriting) queue_.mark_overwritten_hits(*watched);
        confirmer_.on_write(pending);
    }
    // The instruction's next traps bring the missing bytes, if the engine reads memory.
    const bool awaits_bytes = repeats_on || (pending.open && access.record.reads_memory);
    if (transition.missing() != 0 && !awaits_bytes)
        values_.read_late(*watched, transition, access.process.memory);
    values_.commit(*watched, transition, access.process);
    if (!pending.open && ValueTracker::accept_found_change(*watched, transition, accessor, access.process))
        report_change(pending, transition.last_seen(), verified_before(transition),
                      transition.changed_unseen(), access.process);

    if (watched->reports(pending.hit.access)) complete(trap, pending);
    // A first look at debug information can keep a stopped thread waiting for long.
    pending.resumed_ns = accessor.stopped ? values_.now_ns() : accessor.time_ns;
    if (!accessor.stopped) return;
    ValueTracker::note_resumed(*watched, accessor, pending.resumed_ns);
    if (pending.due_ns != 0) pending.due_ns = pending.resumed_ns + ValueTracker::rival_wait_ns;
}

void HitBuilder::on_word(const ProcessView& process, const capture::Event& event,
                         const capture::FiredSlot& fired) {
    for (const auto& watched : process.ranges.in_registers()) {
        const bool is_in_word = watched->value.range().overlaps(arch::word_around(fired.address));
        if (watched->role == WatchedRange::Role::data && !watched->outlived && is_in_word)
            look_at_word(process, watched, fired, {event.tid, event.time_ns});
    }
    release(event.time_ns);
}

void HitBuilder::look_at_word(const ProcessView& process, const std::shared_ptr<WatchedRange>& watched,
                              const capture::FiredSlot& fired, const ValueTracker::Accessor& finder) {
    const auto before = ValueTracker::note_word(*watched, fired, finder);
    if (!before) return;
    PendingHit& pending = queue_.push(watched, false);
    pending.hit.tid = finder.tid;
    pending.hit.time_ns = pending.resumed_ns = finder.time_ns;
    pending.hit.access = Access::read;
    const KnownBytes after = watched->value.bytes();
    pending.transition.start(after);
    report_change(pending, *before, after, after.differences(*before), process);
}

/// Has the change reported ahead of the hit, unless a rival's trap explains it in time.
void HitBuilder::report_change(PendingHit& pending, const KnownBytes& before, const KnownBytes& after,
                               KnownBytes::Mask changed, const ProcessView& process) {
    const WatchedRange& watched = *pending.watched;
    const bool is_contested = ValueTracker::is_contested(watched, process);
    if (values_.misses_writers(watched, process) || (is_contested && settings_.without_delay)) return;
    pending.unseen =
        describe_change(settings_, watched, before, after, changed, pending.hit.time_ns, process.pid);
    pending.unseen_bytes = changed;
    if (is_contested) pending.due_ns = pending.hit.time_ns + ValueTracker::rival_wait_ns;
}

/// For a hit that has been described, by an instruction that may have read or written. In the kernel its
/// stack may tell which. Returns false if it is no hit, or may be none.
bool HitBuilder::settle_direction(const AccessInProcess& access, PendingHit& pending) {
    if (pending.transition.access() || !access.record.kernel || pending.watched->is_in_kernel()) return true;
    const std::optional<Access> direction = direction_of_copy(pending.hit.stack);
    pending.hit.access = direction.value_or(pending.hit.access);
    if (direction) return pending.watched->reports(*direction);
    if (pending.watched->access != Access::read) return true;
    output_.gap("direction-unknown",
                "an access by the kernel was left out, since it may have been a write; "
                "watch for both with :rw, or use --engine bpf");
    return false;
}

/// For a run that picks hits by their old value: makes a gap if that is only the last one seen, and may be
/// stale.
void HitBuilder::check_old_value(const PendingHit& pending, const ProcessView& process) {
    if (process.is_compared_after_syscalls || ValueTracker::sees_syscalls(*pending.watched, process) ||
        (pending.transition.assumed_before() & pending.reported) == 0 ||
        std::exchange(has_judged_unverified_old_, true))
        return;
    output_.gap("condition-unknown",
                "hits were picked by their old value, which a system call may have changed "
                "unseen; the ptrace engine checks that, but not under --budget");
}

/// Brings the hit up to date with its latest trap, and decides how long it must wait.
void HitBuilder::complete(const DecodedTrap& trap, PendingHit& pending) {
    const AccessInProcess& access = trap.access;
    const ProcessView& process = access.process;
    const WatchedRange& watched = *pending.watched;
    const Transition& transition = pending.transition;
    if (!describe(access, pending)) {
        pending.unseen.reset();
        return;
    }
    if (!settle_direction(access, pending)) return;
    const bool is_contested = ValueTracker::is_contested(watched, process);
    const bool doubts_history = set_transition_values(pending, is_contested);
    evaluate(access, pending);
    if (settings_.judges_old) check_old_value(pending, process);

    // The trap has made a store-exclusive fail, unless a tracer has stepped the thread over it.
    const arch::Effect* effect = trap.evidence.effect;
    const bool is_attempt =
        effect != nullptr && effect->exclusive && access.record.timing == capture::Timing::before;
    const KnownBytes::Mask assumed = transition.assumed_after() & pending.reported;
    const bool is_approximate =
        is_attempt || (doubts_history && assumed != 0) ||
        values_.is_approximate(watched, transition, pending.reported, accessor_of(access), process);
    const bool is_certain =
        transition.trust() == Trust::certain && (pending.reported & ~transition.touched()) == 0;
    if (is_approximate || !is_certain) evaluate_if_approximate(access, pending);
    pending.hit.approximate = is_approximate;
    pending.unconfirmed = 0;
    if (settings_.only_sums && !is_approximate) repeated_.learn(trap, pending.hit);

    if (const auto until_ns = ValueTracker::retractable_until(watched, transition))
        pending.due_ns = *until_ns;
    if (is_approximate || is_certain || !is_known(pending.hit.new_value)) return;
    if (is_contested) pending.due_ns = access.event.time_ns + ValueTracker::rival_wait_ns;
    if (assumed != 0 && values_.may_miss_writes(watched, process))
        confirmer_.await(pending, assumed, process.memory);
}

/// No thread has written the touched ranges since, so every value is exact and no hit needs to wait.
void HitBuilder::on_touched(const ProcessView& process, const capture::Event& event,
                            const capture::TouchedRanges& touched) {
    const auto& record = std::get<capture::MemoryAccess>(event.what);
    const RangeSet::List ranges = ranges_touched(process.ranges, event.tid, touched);
    if (ranges.empty() || !process.thread_is_watched) return;
    flush();
    const bool is_excluded = touched.by_syscall ? settings_.exclude_kernel : settings_.exclude_user;
    const auto text = process.decoder.text_at(record.registers.ip());
    AccessInProcess access{process,      event,          record,
                           record.stack, process.memory, {record.registers.ip(), text.get()}};
    for (const auto& watched : ranges) {
        if (watched->role == WatchedRange::Role::pointer || watched->outlived ||
            !watched->applies_to(event.tid))
            continue;
        if (watched->cover == Cover::registers) ValueTracker::read_again(*watched, process.memory);
        const auto part = part_touched(*watched, touched);
        if (!part || is_excluded) continue;
        if (access.stack.bytes.empty())
            access.stack = stacks::copy_stack(process.memory, record.registers, stack_copy_);
        PendingHit& pending = queue_.push(watched, true);
        if (!describe(access, pending)) continue;
        pending.hit.kernel = touched.by_syscall;
        pending.hit.access = part->access;
        set_touched_values(pending.hit, watched->place, part->range, touched, process.memory);
        evaluate(access, pending);
    }
    flush();
}

/// Fills in all but the kind of access, the path and the values. Returns false if the range is a local that
/// is out of its scope: that is no hit.
bool HitBuilder::describe(const AccessInProcess& access, PendingHit& pending) {
    const capture::MemoryAccess& record = access.record;
    WatchedRange& watched = *pending.watched;
    stack_.unwind(access, settings_.has_condition || !settings_.show.empty());
    if (watched.call && watched.owner == access.event.tid) {
        const AccessStack::Life life = stack_.restore_callers(access, watched);
        watched.outlived = life == AccessStack::Life::over;
        if (life != AccessStack::Life::in_scope) return false;
    } else if (watched.displaced) {
        return false;
    }

    Hit& hit = pending.hit;
    set_maker(hit, {.time_ns = access.event.time_ns,
                    .pid = access.process.pid,
                    .tid = access.event.tid,
                    .comm = record.comm.empty() ? access.process.thread_name : record.comm,
                    .ip = access.instruction.ip,
                    .instruction = access.instruction.text,
                    .stack = stack_.name(access),
                    .stack_truncated = stack_.is_truncated()});
    hit.cpu = record.cpu;
    hit.kernel = record.kernel.has_value();
    hit.watch = settings_.watches[watched.watch];
    hit.watch_index = watched.watch;
    hit.origin = watched.origin;
    hit.approximate = false;
    if (settings_.with_registers) hit.registers = arch::named_registers(record.accessing_registers());
    return true;
}

select::Verdict HitBuilder::judge(const AccessInProcess& access, const Hit& hit) const {
    if (!settings_.has_condition) return select::Verdict::holds;
    const HitExpressions* expressions = access.process.expressions;
    if (expressions == nullptr) return select::Verdict::undecided;
    return select::judge(expressions->condition,
                         {access.memory, &stack_.walk(), access.record.registers.thread_pointer, &hit});
}

/// `--if` and `--show`, for the hit that was last described.
void HitBuilder::evaluate(const AccessInProcess& access, PendingHit& pending) const {
    Hit& hit = pending.hit;
    pending.verdict = pending.verdict_if_approximate = judge(access, hit);
    pending.shown_from_new.clear();
    if (pending.verdict != select::Verdict::holds) return;
    const HitExpressions* expressions = access.process.expressions;
    const expr::Moment moment{access.memory, &stack_.walk(), access.record.registers.thread_pointer, &hit};
    hit.show.resize(settings_.show.size());
    hit.show_texts.resize(hit.show.size());
    for (std::size_t i = 0; i < hit.show.size(); ++i) {
        hit.show[i].first = settings_.show[i];
        hit.show[i].second = expressions != nullptr ? expressions->show[i].value(moment) : Value();
        hit.show_texts[i] = expressions != nullptr ? expressions->show[i].text(moment) : "";
    }
}

/// After `evaluate`. To an expression, a new value that is approximate is unknown.
void HitBuilder::evaluate_if_approximate(const AccessInProcess& access, PendingHit& pending) const {
    Hit& hit = pending.hit;
    hit.approximate = true;
    pending.verdict_if_approximate = judge(access, hit);
    const HitExpressions* expressions = access.process.expressions;
    if (pending.verdict != select::Verdict::holds || expressions == nullptr) return;
    const expr::Moment moment{access.memory, &stack_.walk(), access.record.registers.thread_pointer, &hit};
    for (std::size_t i = 0; i < hit.show.size(); ++i)
        if (!is_known(expressions->show[i].value(moment))) pending.shown_from_new.push_back(i);
}

}  // namespace trapline::resolve
