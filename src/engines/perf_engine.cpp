// The perf engine: each trap is a sample with the registers and the top of the stack.
#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <unordered_map>

#include "engines/ring_engine.hpp"
#include "os/clock.hpp"
#include "trapline/error.hpp"

namespace trapline::engines {
namespace {

/// Where the main threads' stacks begin. The kernel copies the arguments and the environment above that
/// too, which are most of a shallow stack's sample, and which nobody needs to copy again.
class StackStarts {
public:
    void learn(Tid thread) {
        constexpr int startstack = 28;
        if (!asked_.insert(thread).second || os::process_of(thread) != Pid(thread.value)) return;
        const Start start{os::stat_field(thread, startstack).value_or(0), os::now_ns()};
        const std::lock_guard lock(mutex_);
        starts_[thread.value] = start;
    }

    void forget(Tid thread) {
        asked_.erase(thread);
        const std::lock_guard lock(mutex_);
        starts_.erase(thread.value);
    }

    /// How many of the `words` copied at `record.stack_address` matter. Any thread may ask.
    std::size_t live_words(const Record& record, std::size_t words) {
        const std::lock_guard lock(mutex_);
        const auto found = starts_.find(static_cast<int>(record.thread));
        if (found == starts_.end()) return words;
        const auto [address, since_ns] = found->second;
        if (record.time_ns < since_ns || address < record.stack_address) return words;
        return std::min<std::size_t>(words, (address - record.stack_address) / 8 + 1);
    }

private:
    struct Start {
        Address address;
        std::uint64_t since_ns;
    };

    std::set<Tid> asked_;
    std::mutex mutex_;
    std::unordered_map<int, Start> starts_;
};

/// The words of a sample, in the order of perf_event_open(2). With kernel traps, the length of the call
/// chain and the chain follow; then the user's registers, the stack, and the kernel's registers.
enum SampleWord : std::size_t { header_word, ids_word, time_word, address_word, cpu_word, fixed_words };

struct SampleFormat {
    bool kernel = false;
    bool kernel_registers = false;
    /// The kernel's registers add a tenth to the cost of every trap, also in user code. For a slot in user
    /// memory they are of use only together with the kernel's code, to decode the access. Otherwise one is
    /// enough, to tell the traps of one string instruction from those of several.
    bool for_user_slots_too = true;
    std::uint32_t stack_size = 0;
    std::size_t register_count = std::popcount(arch::perf_register_mask());

    void apply(perf_event_attr& attributes) const noexcept {
        attributes.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_CPU |
                                 PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attributes.sample_regs_user = arch::perf_register_mask();
        attributes.sample_stack_user = stack_size;
        attributes.exclude_kernel = !kernel;
        if (kernel) {
            attributes.sample_type |= PERF_SAMPLE_CALLCHAIN;
            attributes.exclude_callchain_user = 1;
        }
        if (!kernel_registers) return;
        const bool wants_all = for_user_slots_too || arch::is_kernel_address(attributes.bp_addr);
        attributes.sample_regs_intr = wants_all ? arch::perf_register_mask() : arch::perf_countdown_mask();
        if (attributes.sample_regs_intr != 0) attributes.sample_type |= PERF_SAMPLE_REGS_INTR;
    }
};

bool was_in_kernel(const perf_event_header& header) noexcept {
    return (header.misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
}

/// The most that this user may sample.
SampleFormat permitted_format(const Settings& settings) {
    const auto works = [](const SampleFormat& format, bool must) {
        try {
            try_breakpoint([&](perf_event_attr& attributes) { format.apply(attributes); });
            return true;
        } catch (const Error& error) {
            if (must || error.kind() != Error::Kind::permission) throw;
            return false;
        }
    };
    if (settings.kernel) {
        // Lockdown withholds the kernel's registers.
        if (const SampleFormat format{true, true}; works(format, false)) return format;
        if (const SampleFormat format{true, false}; works(format, !settings.user)) return format;
    }
    return {};
}

/// A record's fields are the sample without its stack.
class SampleFeed final : public PerfFeed {
public:
    SampleFeed(CpuRings::Ring& ring, const SampleFormat& format, StackStarts& starts)
        : PerfFeed(ring), format_(format), starts_(starts) {}

private:
    bool copy(const os::PerfRing& ring, const perf_event_header& header, Record& record) override {
        if (header.type != PERF_RECORD_SAMPLE) return false;
        std::size_t at = fixed_words;
        if (format_.kernel) at += 1 + ring.word(at);
        const std::size_t registers = ring.word(at) != PERF_SAMPLE_REGS_ABI_NONE ? format_.register_count : 0;
        const std::size_t before_stack = at + 1 + registers;
        const std::size_t room = ring.word(before_stack) / 8;
        const std::size_t copied = room != 0 ? ring.word(before_stack + 1 + room) / 8 : 0;
        const std::size_t after_stack = before_stack + 1 + (room != 0 ? room + 1 : 0);

        record.fields.resize(before_stack + (was_in_kernel(header) ? header.size / 8 - after_stack : 0));
        const std::span fields(record.fields);
        ring.copy(0, fields.first(before_stack));
        ring.copy(after_stack, fields.subspan(before_stack));
        record.time_ns = std::exchange(fields[time_word], 0);
        record.thread = static_cast<std::uint32_t>(fields[ids_word] >> 32);
        record.stack_address =
            registers != 0 ? arch::from_perf_sample(fields.subspan(at + 1, registers)).sp() : 0;
        record.stack.resize(starts_.live_words(record, copied));
        ring.copy(before_stack + 1, record.stack);
        return true;
    }

    const SampleFormat& format_;
    StackStarts& starts_;
};

/// Each sample takes its whole room for the stack in the ring, however little of it is copied.
CpuRings sample_rings(const Settings& settings) {
    const std::vector<int> cpus = os::online_cpus();
    const std::size_t usual = std::clamp<std::size_t>((64 << 20) / cpus.size(), 2 << 20, 32 << 20);
    return {cpus, settings.ring_size != 0 ? settings.ring_size : usual, 4 * os::page_size()};
}

/// A small ring trades the depth of stacks against loss in a burst.
std::uint32_t stack_size_for(std::size_t ring_size) noexcept {
    if (ring_size >= 8 << 20) return 16 << 10;
    if (ring_size >= 128 << 10) return 8 << 10;
    return static_cast<std::uint32_t>(ring_size / 16);
}

class PerfEngine final : public RingEngine {
public:
    PerfEngine(const Settings& settings, std::size_t sideband_ring_size)
        : RingEngine(sideband_ring_size),
          format_(permitted_format(settings)),
          rings_(sample_rings(settings)) {
        format_.stack_size = stack_size_for(rings_.ring_size());
        format_.for_user_slots_too = !settings.user || os::Descriptor::open("/proc/kcore", O_RDONLY);
    }

    ~PerfEngine() override { stop(); }

    void open(const Settings& settings) {
        std::vector<std::unique_ptr<Feed>> feeds;
        std::vector<int> cpus;
        for (auto& [cpu, ring] : rings_.by_cpu()) {
            feeds.push_back(std::make_unique<SampleFeed>(ring, format_, stack_starts_));
            cpus.push_back(cpu);
        }
        latest_.resize(cpus.back() + 1);
        const auto connect = [this](os::PerfEvent& event, std::optional<int> cpu) {
            event.redirect_to(rings_.by_cpu().at(cpu.value_or(0)).owner);
        };
        start(std::move(feeds),
              {[this](perf_event_attr& attributes) { format_.apply(attributes); }, connect, cpus}, settings);
    }

    Abilities abilities() const noexcept override { return {.sees_kernel = format_.kernel}; }

    bool cover(Tid thread, std::span<const arch::Slot> slots, Reach reach) override {
        if (thread != every_thread) stack_starts_.learn(thread);
        return RingEngine::cover(thread, slots, reach);
    }

    void forget(Tid thread) override {
        stack_starts_.forget(thread);
        RingEngine::forget(thread);
    }

private:
    /// The latest trap in user code on one CPU.
    struct Latest {
        Tid thread;
        Address ip = 0;
        Address sp = 0;
    };

    bool decode(const Record& record, Event& event, Trap& trap) override {
        std::span<const std::uint64_t> rest(record.fields);
        const auto take = [&rest](std::size_t count) {
            return std::exchange(rest, rest.subspan(count)).first(count);
        };
        const auto take_registers = [&]() -> std::optional<arch::Registers> {
            if (rest.empty() || take(1)[0] == PERF_SAMPLE_REGS_ABI_NONE) return {};
            return arch::from_perf_sample(take(format_.register_count));
        };

        const auto fixed = take(fixed_words);
        event.pid = static_cast<int>(fixed[ids_word] & UINT32_MAX);
        event.tid = Tid(static_cast<int>(record.thread));
        trap.slot = fixed[address_word];
        trap.cpu = static_cast<int>(fixed[cpu_word] & UINT32_MAX);
        auto chain = take(format_.kernel ? take(1)[0] : 0);
        trap.registers = take_registers().value_or(arch::Registers{});

        if (!was_in_kernel(std::bit_cast<perf_event_header>(fixed[header_word]))) {
            trap.kernel.reset();
            if (format_.kernel) latest_.at(trap.cpu) = {event.tid, trap.registers.ip(), trap.registers.sp()};
            return true;
        }
        while (!chain.empty() && chain.front() >= PERF_CONTEXT_MAX) chain = chain.subspan(1);
        trap.kernel = KernelState{.chain = chain};
        if (rest.size() == 2)  // The kind of registers, and one.
            trap.kernel->countdown = rest.back();
        else
            trap.kernel->registers = take_registers();
        return !is_echo(event.tid, trap);
    }

    /// Copying the stack for a sample reads any watched word on it, which traps again, in the kernel.
    /// A system call cannot look the same: the thread would have moved on to another instruction.
    bool is_echo(Tid thread, const Trap& trap) const {
        const Latest& latest = latest_.at(trap.cpu);
        return latest.thread == thread && latest.ip == trap.registers.ip() &&
               latest.sp == trap.registers.sp() &&
               trap.slot + arch::slot_width - latest.sp < format_.stack_size + arch::slot_width;
    }

    SampleFormat format_;
    CpuRings rings_;
    StackStarts stack_starts_;
    std::vector<Latest> latest_;
};

}  // namespace

std::unique_ptr<Engine> open_perf(const Settings& settings) {
    std::unique_ptr<PerfEngine> engine;
    try {
        engine = std::make_unique<PerfEngine>(settings, Sideband::usual_ring_size);
    } catch (const Error& error) {
        if (error.kind() != Error::Kind::exhausted) throw;
        // The sideband may have taken what little memory this user can still lock.
        engine = std::make_unique<PerfEngine>(settings, os::page_size());
    }
    engine->open(settings);
    return engine;
}

}  // namespace trapline::engines
