#include "why/timeline.hpp"

#include <algorithm>

#include "os/clock.hpp"

namespace trapline::why {
namespace {

/// A rerun that is shorter is not worth a checkpoint.
constexpr std::uint64_t near_enough_ns = 25 * os::millisecond;
constexpr std::uint64_t cost_of_a_stop_ns = 30'000;
/// For a question whose answer is only further evidence.
constexpr std::size_t most_optional_stops = 20'000;
/// Occurrences take memory.
constexpr std::size_t most_stops = 250'000;
constexpr std::uint64_t most_counted = 4'000'000;

/// With more stops than this, making a nearer checkpoint costs less than going on.
std::size_t affordable_stops(const Moment& moment) {
    return std::clamp<std::size_t>(moment.distance_ns / cost_of_a_stop_ns / 4, 600, most_optional_stops);
}

bool is_target_of_its_series(const Moment& moment) {
    return moment.from->series->target_from(moment.from).is_same(moment);
}

}  // namespace

Timeline::Timeline(Command& command, Subject subject, Moment end, bool with_checkpoints)
    : command_(command), subject_(std::move(subject)), end_(std::move(end)), checkpoints_(command, subject_) {
    if (!with_checkpoints) checkpoints_.forbid();
}

/// Threads take their stacks and heaps in an order that can vary, so a second try may match where one did
/// not.
bool Timeline::start(const Moment& target, const std::vector<Event>& logged, const Moment& moment,
                     std::size_t most, const Unlogged& unlogged) {
    constexpr int most_tries = 3;
    for (int tries = 1;; ++tries) {
        rerun_.reset();
        visited_.reset();
        try {
            rerun_ = std::make_unique<Rerun>(command_, subject_, target, logged, unlogged);
            if (!rerun_->reach(moment, most)) return false;
            visited_ = moment;
            return true;
        } catch (const Diverged&) {
            if (tries == most_tries || subject_.descent.empty() || moment.from != nullptr) throw;
        }
    }
}

Rerun& Timeline::visit(const Moment& moment) {
    if (visited_ && visited_->has_same_event(moment) && visited_->steps <= moment.steps) {
        rerun_->take_steps(moment.thread, moment.steps - visited_->steps);
        visited_ = moment;
    } else {
        start(moment, {}, moment, SIZE_MAX);
    }
    return *rerun_;
}

Rerun& Timeline::visit_before(const Moment& moment, const Moment& later) {
    Unlogged unlogged;
    if (moment.event.kind == Event::Kind::arrival) unlogged[moment.event] = moment.count - 1;
    start(later, {moment.event}, moment, SIZE_MAX, unlogged);
    return *rerun_;
}

arch::Registers Timeline::next_arrival(const Moment& moment, Address address) {
    Moment next = moment;
    next.event = Event::arrival_at(address);
    start(moment, {next.event}, moment, SIZE_MAX);
    visited_.reset();
    next.count = rerun_->count(next.event, next.thread) + 1;
    while (!rerun_->has_passed(next)) rerun_->advance();
    return rerun_->registers(next.thread);
}

Rerun& Timeline::visit_from_start(Moment moment) {
    while (moment.from != nullptr) moment = counted_from(moment, moment.from->series->target.from);
    start(moment, {}, moment, SIZE_MAX);
    return *rerun_;
}

Moment Timeline::near(Moment moment) {
    const bool is_counted =
        moment.event.kind == Event::Kind::arrival && command_.controller.tracer().has_stop_events();
    while (moment.distance_ns > near_enough_ns ||
           moment.count > affordable_stops(moment) * (is_counted ? 4 : 1)) {
        rerun_.reset();
        visited_.reset();
        const auto nearer = checkpoints_.approach(moment);
        if (!nearer) break;
        moment = *nearer;
    }
    return moment;
}

std::optional<std::vector<Occurrence>> Timeline::collect(const std::vector<Event>& events,
                                                         const Moment& moment, std::size_t most,
                                                         const Unlogged& unlogged) {
    for (const Collected& each : collected_)
        if (each.events == events && each.moment.is_same(moment)) return each.occurrences;
    if (!start(moment, events, moment, most, unlogged)) {
        rerun_.reset();
        return {};
    }
    std::vector<Occurrence> occurrences = std::move(rerun_->occurrences());
    // The arrival at which the thread stands is not before the moment.
    const Event here = Event::arrival_at(rerun_->registers(moment.thread).ip());
    const std::uint64_t count = rerun_->count(here, moment.thread);
    if (moment.steps != 0 || moment.event == here)
        std::erase_if(occurrences, [&](const Occurrence& each) {
            return each.moment.event == here && each.moment.thread == moment.thread &&
                   each.moment.count == count;
        });
    constexpr std::size_t most_kept = 200;
    if (occurrences.size() <= most_kept && unlogged.empty())
        collected_.push_back({events, moment, occurrences});
    return occurrences;
}

std::vector<Occurrence> Timeline::collect_all(const std::vector<Event>& events, const Moment& moment,
                                              std::size_t most) {
    auto occurrences = collect(events, moment, std::min(most, most_stops));
    if (!occurrences) throw TooFrequent();
    return std::move(*occurrences);
}

std::vector<Occurrence> Timeline::occurrences_before(const std::vector<Event>& events, Moment& moment) {
    for (moment = near(moment);;) {
        if (auto occurrences = collect(events, moment, affordable_stops(moment)))
            return std::move(*occurrences);
        const auto nearer = checkpoints_.approach(moment);
        if (!nearer) return collect_all(events, moment, most_stops);
        moment = *nearer;
    }
}

std::vector<Occurrence> Timeline::last_arrivals(const std::vector<Event>& events, Moment& moment,
                                                bool may_approach) {
    constexpr std::uint64_t few = 32;
    if (!command_.controller.tracer().has_stop_events())
        return may_approach ? occurrences_before(events, moment) : collect_all(events, moment, most_stops);
    if (may_approach) moment = near(moment);
    if (auto occurrences = collect(events, moment, few)) return std::move(*occurrences);

    // Count them, and then run again and log only the last few.
    Unlogged unlogged;
    for (;;) {
        for (const Event& event : events)
            unlogged[event] = may_approach ? 8 * affordable_stops(moment) : most_counted;
        if (start(moment, events, moment, may_approach ? few : most_stops, unlogged)) break;
        if (!may_approach) throw TooFrequent();
        rerun_.reset();
        const auto nearer = checkpoints_.approach(moment);
        moment = nearer.value_or(moment);
        may_approach = nearer.has_value();
    }
    for (auto& [event, count] : unlogged)
        count = std::max(rerun_->count(event, moment.thread), few / 2) - few / 2;
    auto occurrences = collect(events, moment, most_stops, unlogged);
    if (!occurrences) throw TooFrequent();
    // Before the first that was logged of a frequent one, there are gaps.
    for (const auto& [event, count] : unlogged)
        if (const auto first = std::ranges::find(*occurrences, event,
                                                 [](const Occurrence& each) { return each.moment.event; });
            count != 0 && first != occurrences->end() && first->moment.count <= count + 1)
            occurrences->erase(occurrences->begin(), first);
    return std::move(*occurrences);
}

/// `earlier` is on the series of the moment's checkpoint, or is that series' start.
Moment Timeline::counted_from(const Moment& moment, const Checkpoint* earlier) {
    const CheckpointSeries& series = *moment.from->series;
    const Moment from_earlier = series.target_from(earlier);
    const Moment from_own = series.target_from(moment.from);
    const auto count_until = [&](const Moment& target) {
        if (target.event == moment.event && target.thread == moment.thread && target.steps == 0)
            return target.count;
        Unlogged unlogged;
        if (moment.event.kind == Event::Kind::arrival) unlogged[moment.event] = most_counted;
        if (!start(target, {moment.event}, target, most_stops, unlogged)) throw TooFrequent();
        return rerun_->count(moment.event, moment.thread);
    };
    Moment counted = moment;
    counted.from = earlier;
    counted.count += count_until(from_earlier) - count_until(from_own);
    counted.distance_ns += from_earlier.distance_ns - from_own.distance_ns;
    return counted;
}

std::optional<Moment> Timeline::from_earlier(const Moment& moment) {
    if (moment.from == nullptr) return {};
    // Each event between the two checkpoints will be counted, and a loop makes a million in a millisecond.
    constexpr std::uint64_t short_gap_ns = 200'000;
    const CheckpointSeries& series = *moment.from->series;
    const auto gap_ns = [&] {
        const Checkpoint* previous = series.previous(moment.from);
        return moment.from->time_ns - (previous != series.target.from ? previous->time_ns : 0);
    };
    rerun_.reset();
    visited_.reset();
    while (gap_ns() > short_gap_ns && checkpoints_.add_before(*moment.from)) continue;
    return counted_from(moment, series.previous(moment.from));
}

std::optional<Occurrence> Timeline::last_before(const std::vector<Event>& events, const Moment& moment,
                                                const Filter& is_wanted, std::size_t most) {
    Moment until = moment;
    if (events.front().kind == Event::Kind::arrival) {
        const std::vector<Occurrence> latest = last_arrivals(events, until);
        if (const auto found = std::find_if(latest.rbegin(), latest.rend(), is_wanted);
            found != latest.rend())
            return *found;
    }
    std::vector<Occurrence> occurrences = occurrences_before(events, until);
    // How many of the events that end at `until` have been looked at, or come after `moment`.
    for (std::size_t seen = 0;;) {
        for (; seen < occurrences.size(); ++seen)
            if (const Occurrence& each = occurrences[occurrences.size() - 1 - seen]; is_wanted(each))
                return each;
        const Checkpoint* checkpoint = until.from;
        if (checkpoint == nullptr) return {};
        const CheckpointSeries& series = *checkpoint->series;
        if (!is_target_of_its_series(until))
            seen += collect_all(events, series.target_from(checkpoint), most).size() - occurrences.size();
        for (;;) {
            until = series.target_from(series.previous(checkpoint));
            // Each rerun passes all that has been seen again, so the steps must grow.
            auto found = collect(events, until, 4 * seen + affordable_stops(until));
            if (!found && seen < most_optional_stops && checkpoints_.add_before(*checkpoint)) continue;
            occurrences = found ? std::move(*found) : collect_all(events, until, most);
            break;
        }
    }
}

/// The target of each series lies before that of the series from which it starts, and so on to the symptom.
std::vector<Occurrence> Timeline::until_end(const std::vector<Event>& events, Moment moment,
                                            const Filter& is_wanted) {
    std::vector<Occurrence> wanted;
    for (bool is_last = false; !is_last;) {
        is_last = moment.from == nullptr;
        const Moment next = is_last ? end_ : moment.from->series->target_from(moment.from);
        if (!next.is_same(moment)) {
            const std::size_t before = collect_all(events, moment, most_optional_stops).size();
            const std::vector<Occurrence> all = collect_all(events, next, most_optional_stops);
            std::ranges::copy_if(std::span(all).subspan(std::min(before, all.size())),
                                 std::back_inserter(wanted), is_wanted);
        }
        if (!is_last) moment = moment.from->series->target;
    }
    return wanted;
}

std::vector<Occurrence> Timeline::between(const std::vector<Event>& events, const Moment& begin,
                                          const Moment& end, const Filter& is_wanted) {
    std::vector<Occurrence> found = until_end(events, begin, is_wanted);
    if (!found.empty())
        found.resize(found.size() - std::min(found.size(), until_end(events, end, is_wanted).size()));
    return found;
}

}  // namespace trapline::why
