#include "capture/rings/ring_engine.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "os/clock.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
namespace {

/// How often `wait` lets a round begin.
constexpr std::uint64_t round_period_ns = 4 * os::millisecond;

/// A record is stamped a little before it shows in its ring. A round ends this long ago, so that hardly
/// any arrives after its time has been declared complete.
constexpr std::uint64_t in_flight_ns = 100'000;

Range range_of(const volatile std::uint64_t& variable) noexcept {
    const auto address = reinterpret_cast<Address>(&variable);
    return {address, address + sizeof variable};
}

}  // namespace

std::vector<int> chosen_cpus(const Settings& settings) {
    std::vector<int> online = os::online_cpus();
    for (const int cpu : settings.cpus) {
        if (std::ranges::find(online, cpu) == online.end()) {
            throw Error(Error::Kind::not_found, fmt::format("CPU {} is not online", cpu),
                        "choose from /sys/devices/system/cpu/online");
        }
    }
    if (!settings.cpus.empty()) {
        std::erase_if(online, [&](int cpu) { return std::ranges::count(settings.cpus, cpu) == 0; });
    }
    return online;
}

void try_breakpoint(const std::function<void(perf_event_attr&)>& configure) {
    const std::uint64_t unused = 0;
    perf_event_attr attributes = os::breakpoint_attributes(range_of(unused), Access::write);
    attributes.sample_period = 1;
    attributes.disabled = 1;
    attributes.remove_on_exec = 1;
    configure(attributes);
    const os::PerfEvent trial(attributes, {Tid(0), {}});
}

RingEngine::RingEngine(EventSink& sink, std::size_t sideband_ring_size, bool page_faults)
    : Engine(sink), sideband_(sideband_ring_size, page_faults) {}

void RingEngine::start(std::vector<std::unique_ptr<Feed>> feeds, Breakpoints::Wiring wiring,
                       const Settings& settings) {
    std::vector<Merger::Input> inputs;
    inputs.reserve(feeds.size());
    for (auto& feed : feeds) inputs.push_back({Merger::Kind::traps, std::move(feed)});
    sideband_.add_feeds(inputs);
    merger_.emplace(std::move(inputs));

    const auto at_levels = [&](bool user, bool kernel) {
        return [user, kernel, configure = wiring.configure](perf_event_attr& attributes) {
            configure(attributes);
            attributes.exclude_user = !user;
            attributes.exclude_kernel = !kernel;
        };
    };
    try_a_trap({at_levels(true, false), wiring.connect, wiring.cpus});
    wiring.configure = at_levels(settings.user, abilities().sees_kernel);
    if (!settings.cpus.empty()) wiring.cpus = chosen_cpus(settings);
    breakpoints_.emplace(std::move(wiring));
}

void RingEngine::stop() noexcept {
    breakpoints_.reset();
    merger_.reset();
}

/// Some sandboxes and hypervisors accept a breakpoint event and never raise it.
void RingEngine::try_a_trap(Breakpoints::Wiring wiring) {
    volatile std::uint64_t bait = 0;
    const arch::Slot slot{range_of(bait), Access::write};
    Breakpoints trial(std::move(wiring));
    trial.cover(Tid(gettid()), {&slot, 1}, Reach::thread);
    const std::uint64_t before_ns = os::now_ns();
    bait = 1;
    const std::uint64_t after_ns = os::now_ns();
    trial.forget_all();

    merger_->begin_round(UINT64_MAX);
    Merger::Item item{};
    if (!merger_->next(item) || item.record == nullptr) {
        throw Error(Error::Kind::unsupported, "a debug register was set, but its trap did not arrive",
                    "run outside this sandbox or virtual machine");
    }
    if (item.time_ns + os::millisecond < before_ns || item.time_ns > after_ns + os::millisecond) {
        clock_offset_ns_ = before_ns - item.time_ns;
    }
    while (merger_->next(item)) continue;
}

bool RingEngine::cover(Tid thread, std::span<const arch::Slot> slots, Reach reach) {
    return breakpoints_->cover(thread, slots, reach);
}

void RingEngine::begin_round(std::uint64_t margin_ns) {
    horizon_ns_ = std::max(horizon_ns_, os::now_ns() - clock_offset_ns_ - margin_ns);
    merger_->begin_round(horizon_ns_);
    round_ = Round::running;
}

const Event* RingEngine::stamped(std::uint64_t kernel_time_ns) {
    event_.time_ns = std::max(event_.time_ns, kernel_time_ns + clock_offset_ns_);
    return &event_;
}

bool RingEngine::take(const Merger::Item& item) {
    const bool of_traps = item.kind == Merger::Kind::traps;
    if (item.record == nullptr) {
        (of_traps ? reported_.traps : reported_.others) += item.lost;
        event_ = {event_.time_ns, {}, {}, of_traps ? Dropped{item.lost, 0} : Dropped{0, item.lost}};
        return true;
    }
    if (!of_traps) {
        sideband_.decode(*item.record, event_);
        return true;
    }
    MemoryAccess* trap = std::get_if<MemoryAccess>(&event_.what);
    if (trap == nullptr) {
        trap = &event_.what.emplace<MemoryAccess>();
        trap->timing = arch::timing_at_trap;
        trap->reads_memory = abilities().reads_memory;
    }
    trap->stack = {item.record->stack_address, std::as_bytes(std::span(item.record->stack))};
    trap->repeats = item.record->repeats;
    const bool is_wanted = decode(*item.record, event_, *trap);
    traps_received_ += std::holds_alternative<MemoryAccess>(event_.what) ? 1 : 0;
    return is_wanted;
}

/// A ring tells of loss only ahead of the next record that fits, so loss at the end shows only in counts.
Dropped RingEngine::final_loss() {
    const auto beyond = [](std::uint64_t count, std::uint64_t known) {
        return count - std::min(count, known);
    };
    const Dropped loss{beyond(traps_due(breakpoints_->count()), traps_received_ + reported_.traps),
                       beyond(sideband_.lost(), reported_.others)};
    reported_.traps += loss.traps;
    reported_.others += loss.others;
    return loss;
}

const Event* RingEngine::end_round() {
    if (round_ == Round::running && finished_) {
        round_ = Round::accounted;
        if (const Dropped loss = final_loss(); loss.traps + loss.others != 0) {
            event_ = {event_.time_ns, {}, {}, loss};
            return stamped(horizon_ns_);
        }
    }
    if (round_ == Round::ticked) {
        round_ = Round::none;
        return nullptr;
    }
    round_ = Round::ticked;
    event_ = {event_.time_ns, {}, {}, Tick{}};
    return stamped(horizon_ns_);
}

const Event* RingEngine::next() {
    if (round_ == Round::none) begin_round(in_flight_ns);
    for (Merger::Item item{}; round_ == Round::running && merger_->next(item);) {
        if (take(item)) return stamped(item.time_ns);
    }
    return end_round();
}

bool RingEngine::deliver_next() {
    const Event* event = next();
    if (event == nullptr) return false;
    const auto ended = std::holds_alternative<Ended>(event->what) ? std::optional(event->pid) : std::nullopt;
    sink().on_event(*event);
    if (ended) on_ended(*ended);
    return true;
}

void RingEngine::wait(std::chrono::nanoseconds limit) {
    if (round_ == Round::running) return;
    round_ = Round::none;
    const std::uint64_t passed_ns = os::now_ns() - clock_offset_ns_ - horizon_ns_;
    if (passed_ns >= round_period_ns || limit.count() <= 0) return;
    merger_->sleep(std::min(limit, std::chrono::nanoseconds(round_period_ns - passed_ns)));
}

void RingEngine::sync() {
    begin_round(0);
}

void RingEngine::finish() {
    breakpoints_->forget_all();
    finished_ = true;
    sync();
}

}  // namespace trapline::capture
