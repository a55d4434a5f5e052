// The engine that needs nothing but ptrace: the thread stops at each trap, and is read while it waits.
#include <fmt/format.h>

#include <map>
#include <thread>

#include "base/text.hpp"
#include "capture/engine.hpp"
#include "control/controller.hpp"
#include "control/loader.hpp"
#include "os/clock.hpp"
#include "os/descriptor.hpp"
#include "stacks/stack_service.hpp"

namespace trapline::capture {
namespace {

struct Whereabouts {
    std::string comm;
    int cpu = -1;
};

Whereabouts whereabouts_of(Pid pid, Tid tid) {
    constexpr std::size_t cpu_after_comm = 36;
    const std::string stat =
        os::read_file(os::proc_path(pid, fmt::format("task/{}/stat", tid.value))).value_or("");
    const std::size_t open = stat.find('(');
    const std::size_t close = stat.rfind(')');
    if (open == std::string::npos || close == std::string::npos) return {};
    const auto fields = split(std::string_view(stat).substr(close + 1), ' ');
    const auto cpu = fields.size() > cpu_after_comm ? parse_unsigned(fields[cpu_after_comm]) : std::nullopt;
    return {stat.substr(open + 1, close - open - 1), cpu ? static_cast<int>(*cpu) : -1};
}

class PtraceEngine final : public Engine, private control::Observer {
public:
    PtraceEngine(Settings settings, EventSink& sink, control::Controller& controller)
        : Engine(sink),
          settings_(std::move(settings)),
          controller_(controller),
          tracer_(controller.tracer()) {}
    ~PtraceEngine() override { disarm(); }

    Abilities abilities() const noexcept override { return {.reads_memory = true, .stops = true}; }
    bool report_events_of(Tid /*thread*/) override { return true; }

    bool cover(Tid thread, std::span<const arch::Slot> slots, Reach /*reach*/) override {
        const auto [entry, is_new] = covered_.try_emplace(thread);
        entry->second.assign(slots.begin(), slots.end());
        if (is_new) require_traps(thread);
        if (!slots_are_off_) tracer_.set_slots(thread, slots);
        return true;
    }

    void forget(Tid thread) override {
        if (covered_.erase(thread) != 0) tracer_.set_slots(thread, {});
    }

    void set_slots_off(bool off) override {
        slots_are_off_ = off;
        for (const auto& [thread, slots] : covered_)
            tracer_.set_slots(thread, off ? std::span<const arch::Slot>() : slots);
    }

    bool set_extra_ranges(std::span<const Range> /*extras*/) override { return true; }
    std::uint64_t trap_count() override { return trap_count_; }

    bool deliver_next() override {
        if (!std::exchange(owes_tick_, false)) return false;
        sink().on_event({.time_ns = os::now_ns()});
        return true;
    }

    void wait(std::chrono::nanoseconds limit) override { std::this_thread::sleep_for(limit); }
    void sync() override { owes_tick_ = true; }

    void finish() override {
        disarm();
        sync();
    }

private:
    control::Needs needs(control::Process& process) override {
        const auto is_covered = [this](const auto& entry) { return covered_.contains(entry.first); };
        const bool covers_it = std::ranges::any_of(process.threads, is_covered);
        return {.slots = covers_it};
    }

    void on_stop(const trace::Stop& stop) override {
        using enum trace::Stop::Kind;
        const auto is_for_pointers = [&](const arch::Slot& slot) {
            return sink().holds_only_pointers(stop.pid, stop.tid, slot.range);
        };
        if (stop.kind == debug_trap && std::ranges::all_of(stop.fired, is_for_pointers)) return;
        if (stop.kind == debug_trap || stop.kind == breakpoint || stop.kind == fault || stop.kind == crash ||
            (stop.kind == syscall_entry && tracer_.masks(stop.pid) == trace::Masks::tracked))
            report_new_code(stop);
        if (stop.kind == debug_trap) on_trap(stop);
        if (stop.kind == exec || stop.kind == ended) covered_.erase(stop.tid);
    }

    /// Before a stack is taken at that stop.
    void report_new_code(const trace::Stop& stop) {
        if (control::Process* process = controller_.processes().find(stop.pid))
            for (os::Mapping& mapping : control::newly_mapped_code(*process))
                sink().on_event({stop.time_ns, stop.pid, stop.tid, Mapped{std::move(mapping)}});
    }

    void require_traps(Tid thread) {
        for (const control::Process* process : controller_.processes().all())
            if (process->threads.contains(thread)) controller_.require(process->pid, {.slots = true});
    }

    void disarm() {
        for (const auto& [thread, cover] : std::exchange(covered_, {})) tracer_.set_slots(thread, {});
    }

    void on_trap(const trace::Stop& stop) {
        control::Process* process = controller_.processes().find(stop.pid);
        if (process == nullptr || !covered_.contains(stop.tid)) return;
        trap_count_ += stop.fired.size();
        Memory& memory = process->memory;
        const Whereabouts whereabouts = whereabouts_of(stop.pid, stop.tid);
        if (!settings_.user ||
            (!settings_.cpus.empty() && std::ranges::count(settings_.cpus, whereabouts.cpu) == 0))
            return;
        MemoryAccess trap{.timing = arch::timing_at_stop,
                          .stopped = true,
                          .reads_memory = true,
                          .cpu = whereabouts.cpu,
                          .comm = whereabouts.comm,
                          .registers = stop.registers,
                          .stack = stacks::copy_stack(memory, stop.registers, stack_),
                          .vectors = arch::read_vectors(stop.tid, vectors_)};
        for (std::size_t i = 0; i < stop.fired.size(); ++i) {
            trap.slot().address = stop.fired[i].range.begin;
            if (i < stop.words.size()) {
                trap.slot().previous_word = stop.words[i].front();
                trap.slot().word = stop.words[i].back();
            } else {
                trap.slot().word =
                    memory.try_read<std::uint64_t>(arch::word_around(trap.slot().address).begin);
            }
            sink().on_event({stop.time_ns, stop.pid, stop.tid, trap});
        }
    }

    Settings settings_;
    control::Controller& controller_;
    trace::Tracer& tracer_;
    std::map<Tid, std::vector<arch::Slot>> covered_;
    bool slots_are_off_ = false;
    std::uint64_t trap_count_ = 0;

    bool owes_tick_ = false;
    std::vector<std::byte> stack_;
    std::vector<std::byte> vectors_;
    control::Controller::Subscription subscription_ = controller_.subscribe(*this);
};

}  // namespace

std::unique_ptr<Engine> open_ptrace(const Settings& settings, EventSink& sink,
                                    control::Controller& controller) {
    return std::make_unique<PtraceEngine>(settings, sink, controller);
}

}  // namespace trapline::capture
