// The part of `HitBuilder` that takes logged writes.
#include "resolve/logged_write.hpp"

#include "resolve/hit_builder.hpp"
#include "resolve/hit_fields.hpp"

namespace trapline::resolve {

void HitBuilder::before_logged(const ProcessView& process, const LoggedWrite& first, bool follows_last_seen) {
    WatchedRange& watched = *first.watched;
    if (const auto read_ns = ValueTracker::retract_late_read(watched, first.time_ns))
        queue_.retract_value(watched, *read_ns);
    confirmer_.on_exact_value(watched, KnownBytes::of_word(watched.value.range(), first.word, first.before));
    // Among rivals, it may itself be what a recent trap has taken for a change with no hit.
    if (ValueTracker::is_contested(watched, process))
        queue_.retract_found_change(watched, ~KnownBytes::Mask{0}, first.time_ns);
    else if (follows_last_seen)
        look_at_word(process, first.watched, {first.word, first.before}, {first.tid, first.time_ns});
}

void HitBuilder::add_logged(const ProcessView& process, const LoggedWrite& write,
                            const LoggedDetail& detail) {
    const WatchedRange& watched = *write.watched;
    const Range word = arch::word_around(write.word);
    const KnownBytes before = KnownBytes::of_word(word, write.word, write.before);
    const KnownBytes after = KnownBytes::of_word(word, write.word, write.after);
    PendingHit& pending = queue_.push(write.watched, true);
    pending.transition.start({watched.value.range()});
    pending.resumed_ns = write.time_ns;
    pending.repeats = detail.repeats;

    Hit& hit = pending.hit;
    const auto set_part = [&](const expr::Place& part) {
        set_values(hit, part, before.view(part.range), after.view(part.range));
    };
    if (expr::is_scalar(watched.place))
        set_part(watched.place);
    else
        set_part(member_touched(watched.place, detail.touched, before.view(detail.touched),
                                after.view(detail.touched)));
    set_maker(hit, {write.time_ns, process.pid, write.tid, process.thread_name, detail.ip, detail.instruction,
                    detail.stack, detail.stack_truncated});
    hit.watch = settings_.watches[watched.watch];
    hit.watch_index = watched.watch;
    hit.origin = watched.origin;
    hit.access = detail.access;
    hit.cpu = detail.cpu;
    hit.kernel = hit.approximate = false;

    select::Verdict verdict = settings_.has_condition ? select::Verdict::undecided : select::Verdict::holds;
    if (process.expressions != nullptr)
        verdict = select::judge(process.expressions->condition, {.memory = process.memory, .hit = &hit});
    pending.verdict = pending.verdict_if_approximate = verdict;
    release(write.time_ns);
}

void HitBuilder::after_logged(const LoggedWrite& last) {
    ValueTracker::note_exact_write(*last.watched,
                                   KnownBytes::of_word(last.watched->value.range(), last.word, last.after),
                                   {last.tid, last.time_ns});
}

}  // namespace trapline::resolve
