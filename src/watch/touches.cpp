#include "watch/touches.hpp"

#include "os/proc.hpp"
#include "watch/values.hpp"

namespace trapline::watch {
namespace {

/// The bytes of one range before and after an execution; empty where they are unknown.
struct Contents {
    std::vector<std::byte> before;
    std::vector<std::byte> after;
};

Contents contents_of(Range range, Memory& memory, std::span<const engines::Touch> touches) {
    if (range.size() > TouchResolver::largest_value) return {};
    Contents contents{.after = std::vector<std::byte>(range.size())};
    if (memory.read_some(range.begin, contents.after) != range.size()) return {};
    contents.before = contents.after;
    for (const engines::Touch& touch : touches) {
        const Range common = touch.range & range;
        if (common.empty() || !writes(touch.access)) continue;
        if (touch.before.empty()) return {.after = contents.after};
        std::memcpy(&contents.before[common.begin - range.begin],
                    &touch.before[common.begin - touch.range.begin], common.size());
    }
    return contents;
}

}  // namespace

TouchResolver::Cells TouchResolver::cells_touched(const Process& process,
                                                  const engines::Execution& execution) {
    Cells cells;
    for (const engines::Touch& touch : execution.touches) {
        const auto found = process.plan.on_pages(touch.range);
        cells.insert(cells.end(), found.begin(), found.end());
        if (!execution.bypassed_slots) continue;
        process.plan.for_each_in_registers(execution.tid, [&](const auto& cell) {
            if (cell->access != Access::execute && cell->place.range.overlaps(touch.range))
                cells.push_back(cell);
        });
    }
    std::ranges::sort(cells, {},
                      [](const auto& cell) { return std::pair(cell->place.range.begin, cell->id); });
    cells.erase(std::unique(cells.begin(), cells.end()), cells.end());
    return cells;
}

void TouchResolver::resolve(Process& process, const engines::Execution& execution, const Cells& cells) {
    const auto thread = process.threads.find(execution.tid);
    const bool watched = thread == process.threads.end() || thread->second.watched;
    const std::string comm = os::comm_of(execution.tid);
    std::optional<Moment> moment;
    for (const auto& cell : cells) {
        if (cell->role == Cell::Role::guard || cell->outlived || !cell->applies_to(execution.tid) || !watched)
            continue;
        if (!moment)
            moment.emplace(Moment{.process = process,
                                  .tid = execution.tid,
                                  .time_ns = execution.time_ns,
                                  .comm = comm,
                                  .registers = execution.registers,
                                  .stack = process.memory.copy_stack(execution.registers, stack_),
                                  .memory = process.memory});
        report(*moment, execution, *cell);
        if (cell->cover == Cover::registers) cell->seen = Image::read(process.memory, cell->seen.range);
    }
}

void TouchResolver::report(const Moment& moment, const engines::Execution& execution, Cell& cell) {
    Range touched{~Address{0}, 0};
    bool read = false;
    bool written = false;
    for (const engines::Touch& touch : execution.touches) {
        const Range common = touch.range & cell.place.range;
        if (common.empty() || !matches(cell.access, touch.access)) continue;
        touched = {std::min(touched.begin, common.begin), std::max(touched.end, common.end)};
        read |= reads(touch.access);
        written |= writes(touch.access);
    }
    if (touched.empty()) return;

    const Address ip = execution.registers.ip();
    const auto text = moment.process.decoder.text_at(ip);
    cell.outlived = !describer_.describe(moment, cell, {ip, text.get()}, hit_);
    if (cell.outlived) return;
    hit_.kernel = execution.in_kernel;
    hit_.access = !written ? Access::read : read ? Access::read_write : Access::write;

    Contents contents = contents_of(touched, moment.memory, execution.touches);
    const expr::Place part = expr::is_scalar(cell.place)
                                 ? cell.place
                                 : member_touched(cell.place, touched, contents.before, contents.after);
    if (part.range != touched) contents = contents_of(part.range, moment.memory, execution.touches);
    set_values(hit_, part, contents.before, contents.after);
    if (describer_.evaluate(moment, hit_) && reporter_.wants(hit_)) reporter_.hit(hit_, true);
}

}  // namespace trapline::watch
