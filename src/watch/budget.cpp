#include "watch/budget.hpp"

#include "os/clock.hpp"

namespace trapline::watch {
namespace {

constexpr std::uint64_t shortest_rotation_ns = 2 * os::millisecond;

/// Moving the registers interrupts the program about as much as so many traps.
constexpr std::uint64_t traps_in_rotation = arch::slot_count;

}  // namespace

Budget::Budget(double slowdown, Engine kind, control::Controller& controller, capture::Engine& engine,
               EventReader& reader, Sources& sources)
    : slowdown_(slowdown),
      controller_(controller),
      engine_(engine),
      reader_(reader),
      sources_(sources),
      trap_cost_(kind),
      throttle_(slowdown, trap_cost_.idle_ns(), os::now_ns()),
      random_(std::random_device()()),
      measured_ns_(os::now_ns()) {}

std::vector<control::Process*> Budget::sampled_processes() const {
    std::vector<control::Process*> all = controller_.processes().all();
    std::erase_if(all, [](const control::Process* each) {
        auto* watches = each->data<WatchSet>();
        return watches == nullptr || !watches->plan().samples() || each->borrows_memory;
    });
    return all;
}

std::uint64_t Budget::due_ns() const noexcept {
    if (is_off_) return throttle_.is_on() ? 0 : throttle_.due_ns();
    return std::min(std::max(throttle_.due_ns(), next_count_ns_), rotation_due_ns_);
}

bool Budget::update() {
    const std::uint64_t now = os::now_ns();
    if (now < due_ns()) return false;
    if (is_off_) {
        // Traps that are still to be reported belong to the ranges as they are.
        if (!controller_.tracer().has_waiting()) turn_on();
        return !is_off_;
    }
    if (now >= rotation_due_ns_) {
        // Half of the budget may go into it.
        const double period_ns =
            2.0 * static_cast<double>(traps_in_rotation * trap_cost_.current_ns()) / slowdown_;
        rotation_due_ns_ = now + std::max(shortest_rotation_ns, static_cast<std::uint64_t>(period_ns));
        sampled_processes().empty() ? measure_share() : turn_off();
    }
    const std::uint64_t count = engine_.trap_count();
    const std::uint64_t counted_ns = os::now_ns();
    trap_cost_.update(count);
    throttle_.set_trap_cost(trap_cost_.current_ns());
    throttle_.account(count - std::exchange(traps_, count) + (is_off_ ? traps_in_rotation : 0), counted_ns);
    // With thousands of threads, counting is slow.
    next_count_ns_ = throttle_.has_slack() ? counted_ns + 10 * (counted_ns - now) : 0;
    was_rationed_ |= !throttle_.is_on();
    if (!throttle_.is_on() && !is_off_) turn_off();
    return false;
}

void Budget::measure_share() {
    Plan::Coverage bytes;
    for (const control::Process* process : controller_.processes().all()) {
        auto* watches = process->data<WatchSet>();
        if (watches == nullptr) continue;
        const Plan::Coverage each = watches->plan().coverage();
        bytes = {bytes.wanted + each.wanted, bytes.covered + each.covered};
    }
    was_sampled_ |= bytes.covered < bytes.wanted;
    // A process that has ended is gone from the table, and a watch of the whole machine may have none.
    if (bytes.wanted == 0) bytes = {1, was_sampled_ ? 0U : 1U};
    const std::uint64_t now = os::now_ns();
    const auto elapsed_ns = static_cast<double>(now - std::exchange(measured_ns_, now));
    wanted_ += elapsed_ns * static_cast<double>(bytes.wanted);
    if (!is_off_) watched_ += elapsed_ns * static_cast<double>(bytes.covered);
}

void Budget::turn_off() {
    engine_.set_slots_off(true);
    measure_share();
    is_off_ = true;
}

void Budget::turn_on() {
    reader_.flush();
    // Processes that have their slots from one ancestor must make the same choice.
    const std::mt19937_64 choice(random_());
    for (control::Process* process : sampled_processes()) {
        WatchSet::of(*process).plan().rotate(choice);
        sources_.apply(*process);
    }
    measure_share();
    is_off_ = false;
    engine_.set_slots_off(false);
    if (!throttle_.is_on()) throttle_.turn_on(os::now_ns());
    reader_.read_all_values_again();
}

void Budget::end() {
    is_off_ ? measure_share() : turn_off();
    has_ended_ = true;
}

double Budget::account(run::RunLog& log) {
    if (!has_ended_) end();
    if (was_rationed_)
        log.gap("budget-time", "to keep to the budget, the watch was on for only part of the time");
    if (was_sampled_)
        log.gap("budget-bytes", "to keep to the budget, only a few words were watched at a time");
    if (!was_rationed_ && !was_sampled_) return 1;
    return watched_ / wanted_;
}

}  // namespace trapline::watch
