#include "watch/unseen.hpp"

#include "os/clock.hpp"
#include "watch/values.hpp"

namespace trapline::watch {
namespace {

/// The last value seen may simply be wrong if it was read late, or if two threads wrote so nearly at once
/// that their traps may have come in the other order.
bool is_reliable(const Cell& cell) {
    const History& history = cell.history;
    return history.read_late == 0 &&
           (history.rival_write_ns == 0 || history.write_ns > history.rival_write_ns + 100 * os::millisecond);
}

}  // namespace

void UnseenFinder::look(const Processes& processes, engines::Engine& engine) {
    suspects_.clear();
    for (Process* process : processes.all()) {
        for (const auto& cell : process->plan.in_registers()) {
            // A frame that was left by a jump holds anything.
            if (cell->role == Cell::Role::guard || cell->call || cell->seen.range.empty()) continue;
            // Other processes write the kernel's memory, and are not meant to be seen.
            if (cell->is_in_kernel()) continue;
            if (cell->filtered) traps_at_look_ = engine.trap_count();
            const Image found = Image::read(process->memory, cell->seen.range);
            if (cell->filtered || found.differences(cell->seen) != 0 ||
                (found.known & ~cell->seen.known) != 0)
                suspects_.push_back({process->pid, cell, found, cell->history.writes, os::now_ns()});
        }
    }
}

void UnseenFinder::confirm(const Processes& processes, engines::Engine& engine) {
    const std::uint64_t traps_before = traps_at_report_;
    for (const Suspect& suspect : std::exchange(suspects_, {})) {
        Cell& cell = *suspect.cell;
        const Process* process = processes.find(suspect.pid);
        if (process == nullptr || process->plan.find(cell.id) != &cell || cell.cover != Cover::registers ||
            cell.history.writes != suspect.writes)
            continue;
        if (cell.filtered) {
            if (engine.trap_count() != traps_at_look_) continue;
            const Address slot = cell.slots.front().range.begin;
            const auto word =
                traps_at_look_ != traps_before ? engine.last_word(suspect.pid, slot) : std::nullopt;
            if (word) cell.seen.set(arch::word_around(slot).begin, std::as_bytes(std::span(&*word, 1)));
            traps_at_report_ = traps_at_look_;
        }
        if (is_reliable(cell) && suspect.found.differences(cell.seen) != 0) report(suspect);
        cell.seen.take(suspect.found, suspect.found.known);
        cell.history.read_late = 0;
        cell.history.rival_write_ns = 0;
    }
}

void UnseenFinder::report(const Suspect& suspect) {
    const Cell& cell = *suspect.cell;
    const Range changed = cell.seen.hull(suspect.found.differences(cell.seen));
    const expr::Place part =
        member_touched(cell.place, changed, cell.seen.view(changed), suspect.found.view(changed));
    Hit values;
    set_values(values, part, cell.seen.view(part.range), suspect.found.view(part.range));
    // Only the neighbours of a bit-field may have changed.
    if (is_known(values.new_value) && values.old_value == values.new_value) return;
    reporter_.unseen({request_.specs[cell.watch].text, part.path, values.old_value, values.new_value,
                      suspect.time_ns, suspect.pid});
}

}  // namespace trapline::watch
