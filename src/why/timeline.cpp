#include "why/timeline.hpp"
#include <fmt/format.h>  //DBG
#include <fstream>       //DBG
#include "os/clock.hpp"  //DBG

#include <algorithm>

#include "os/clock.hpp"

namespace trapline::why {
namespace {

/// A rerun that is shorter is not worth a checkpoint.
constexpr std::uint64_t near_enough_ns = 25 * os::millisecond;
constexpr std::uint64_t cost_of_a_stop_ns = 30'000;
/// For a question whose answer is only further evidence.
constexpr std::size_t most_optional_stops = 20'000;
/// Sightings take memory.
constexpr std::size_t most_stops = 250'000;
constexpr std::uint64_t most_counted = 4'000'000;

/// With more stops than this, making a nearer checkpoint costs less than going on.
std::size_t affordable_stops(const Moment& moment) {
    return std::clamp<std::size_t>(moment.distance_ns / cost_of_a_stop_ns / 4, 600, most_optional_stops);
}

bool is_target_of_its_ladder(const Moment& moment) {
    return moment.from->ladder->target_from(moment.from).is_same(moment);
}

}  // namespace

Timeline::Timeline(Command& command, Subject subject, Moment end, bool with_checkpoints)
    : command_(command), subject_(std::move(subject)), end_(std::move(end)), ladders_(command, subject_) {
    if (!with_checkpoints) ladders_.forbid();
}

/// Threads take their stacks and heaps in an order that can vary, so a second try may match where one did
/// not.
bool Timeline::start(const Moment& target, std::vector<Event> logged, const Moment& moment, std::size_t most,
                     const Unlogged& unlogged) {
    if (getenv("WD"))
        std::ofstream("/tmp/s-why/log", std::ios::app)
            << fmt::format("{:.3f} ", (double)(os::now_ns() % 1000000000000) / 1e9)
            << fmt::format("  run from={} ev={}@{:x} n={} steps={} dist={}us logged={} most={}\n",
                           (const void*)moment.from, (int)moment.event.kind, moment.event.range.begin,
                           moment.count, moment.steps, moment.distance_ns / 1000,
                           logged.empty() ? std::string()
                                          : fmt::format("{}x{}@{:x}", logged.size(), (int)logged[0].kind,
                                                        logged[0].range.begin),
                           (long)most);  // DBG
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
    while (moment.from != nullptr) moment = counted_from(moment, moment.from->ladder->target.from);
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
        const auto nearer = ladders_.approach(moment);
        if (!nearer) break;
        moment = *nearer;
    }
    return moment;
}

std::optional<std::vector<Sighting>> Timeline::collect(const std::vector<Event>& events, const Moment& moment,
                                                       std::size_t most, const Unlogged& unlogged) {
    for (const Collected& each : collected_)
        if (each.events == events && each.moment.is_same(moment)) return each.sightings;
    if (!start(moment, events, moment, most, unlogged)) {
        rerun_.reset();
        return {};
    }
    std::vector<Sighting> sightings = std::move(rerun_->sightings());
    // The arrival at which the thread stands is not before the moment.
    const Event here = Event::arrival_at(rerun_->registers(moment.thread).ip());
    const std::uint64_t count = rerun_->count(here, moment.thread);
    if (moment.steps != 0 || moment.event == here)
        std::erase_if(sightings, [&](const Sighting& each) {
            return each.moment.event == here && each.moment.thread == moment.thread &&
                   each.moment.count == count;
        });
    constexpr std::size_t most_kept = 200;
    if (sightings.size() <= most_kept && unlogged.empty()) collected_.push_back({events, moment, sightings});
    return sightings;
}

std::vector<Sighting> Timeline::collect_all(const std::vector<Event>& events, const Moment& moment,
                                            std::size_t most) {
    auto sightings = collect(events, moment, std::min(most, most_stops));
    if (!sightings) throw TooFrequent();
    return std::move(*sightings);
}

std::vector<Sighting> Timeline::sightings_before(const std::vector<Event>& events, Moment& moment) {
    for (moment = near(moment);;) {
        if (auto sightings = collect(events, moment, affordable_stops(moment))) return std::move(*sightings);
        const auto nearer = ladders_.approach(moment);
        if (!nearer) return collect_all(events, moment, most_stops);
        moment = *nearer;
    }
}

std::vector<Sighting> Timeline::last_arrivals(const std::vector<Event>& events, Moment& moment,
                                              bool may_approach) {
    constexpr std::uint64_t few = 32;
    if (!command_.controller.tracer().has_stop_events())
        return may_approach ? sightings_before(events, moment) : collect_all(events, moment, most_stops);
    if (may_approach) moment = near(moment);
    if (auto sightings = collect(events, moment, few)) return std::move(*sightings);

    // Count them, and then run again and log only the last few.
    Unlogged unlogged;
    for (;;) {
        for (const Event& event : events)
            unlogged[event] = may_approach ? 8 * affordable_stops(moment) : most_counted;
        if (start(moment, events, moment, may_approach ? few : most_stops, unlogged)) break;
        if (!may_approach) throw TooFrequent();
        rerun_.reset();
        const auto nearer = ladders_.approach(moment);
        moment = nearer.value_or(moment);
        may_approach = nearer.has_value();
    }
    for (auto& [event, count] : unlogged)
        count = std::max(rerun_->count(event, moment.thread), few / 2) - few / 2;
    auto sightings = collect(events, moment, most_stops, unlogged);
    if (!sightings) throw TooFrequent();
    // Before the first that was logged of a frequent one, there are gaps.
    for (const auto& [event, count] : unlogged)
        if (const auto first =
                std::ranges::find(*sightings, event, [](const Sighting& each) { return each.moment.event; });
            count != 0 && first != sightings->end() && first->moment.count <= count + 1)
            sightings->erase(sightings->begin(), first);
    return std::move(*sightings);
}

/// `earlier` is on the ladder of the moment's checkpoint, or is that ladder's start.
Moment Timeline::counted_from(const Moment& moment, const Checkpoint* earlier) {
    const Ladder& ladder = *moment.from->ladder;
    const Moment from_earlier = ladder.target_from(earlier);
    const Moment from_own = ladder.target_from(moment.from);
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
    return counted_from(moment, moment.from->ladder->below(moment.from));
}

std::optional<Sighting> Timeline::last_before(const std::vector<Event>& events, const Moment& moment,
                                              const Filter& is_wanted, std::size_t most) {
    Moment until = moment;
    if (events.front().kind == Event::Kind::arrival) {
        const std::vector<Sighting> latest = last_arrivals(events, until);
        if (const auto found = std::find_if(latest.rbegin(), latest.rend(), is_wanted);
            found != latest.rend())
            return *found;
    }
    std::vector<Sighting> sightings = sightings_before(events, until);
    // How many of the events that end at `until` have been looked at, or come after `moment`.
    for (std::size_t seen = 0;;) {
        for (; seen < sightings.size(); ++seen)
            if (const Sighting& each = sightings[sightings.size() - 1 - seen]; is_wanted(each)) return each;
        const Checkpoint* rung = until.from;
        if (rung == nullptr) return {};
        const Ladder& ladder = *rung->ladder;
        if (!is_target_of_its_ladder(until))
            seen += collect_all(events, ladder.target_from(rung), most).size() - sightings.size();
        for (;;) {
            until = ladder.target_from(ladder.below(rung));
            auto found = collect(events, until, seen + affordable_stops(until));
            if (!found && seen < most_optional_stops && ladders_.add_rungs_below(*rung)) continue;
            sightings = found ? std::move(*found) : collect_all(events, until, most);
            break;
        }
    }
}

/// The target of each ladder lies before that of the ladder from which it starts, and so on to the symptom.
std::vector<Sighting> Timeline::until_end(const std::vector<Event>& events, Moment moment,
                                          const Filter& is_wanted) {
    std::vector<Sighting> wanted;
    for (bool is_last = false; !is_last;) {
        is_last = moment.from == nullptr;
        const Moment next = is_last ? end_ : moment.from->ladder->target_from(moment.from);
        if (!next.is_same(moment)) {
            const std::size_t before = collect_all(events, moment, most_optional_stops).size();
            const std::vector<Sighting> all = collect_all(events, next, most_optional_stops);
            std::ranges::copy_if(std::span(all).subspan(std::min(before, all.size())),
                                 std::back_inserter(wanted), is_wanted);
        }
        if (!is_last) moment = moment.from->ladder->target;
    }
    return wanted;
}

std::vector<Sighting> Timeline::between(const std::vector<Event>& events, const Moment& begin,
                                        const Moment& end, const Filter& is_wanted) {
    std::vector<Sighting> found = until_end(events, begin, is_wanted);
    if (!found.empty())
        found.resize(found.size() - std::min(found.size(), until_end(events, end, is_wanted).size()));
    return found;
}

}  // namespace trapline::why
