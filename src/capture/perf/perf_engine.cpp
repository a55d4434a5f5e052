// The perf engine: each trap is a sample with the registers and the top of the stack.
#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <unordered_map>

#include "base/text.hpp"
#include "capture/rings/ring_engine.hpp"
#include "capture/rings/sample_records.hpp"
#include "os/clock.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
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
        const auto stack = copy_sample(ring, header, format_, record);
        if (!stack) return false;
        record.stack.resize(starts_.live_words(record, stack->count));
        ring.copy(stack->first, record.stack);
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

/// Copying the stack is most of what a sample costs, so a user may want less of it. The kernel cannot change
/// the size of an open event, and we cannot know how deep a later hit will be.
std::optional<std::uint32_t> requested_stack_size() {
    constexpr std::uint64_t least = 256, most = 32 << 10;
    const char* setting = std::getenv("TRAPLINE_PERF_STACK");
    if (setting == nullptr) return {};
    const auto size = parse_unsigned(setting);
    if (!size || *size < least || *size > most)
        throw Error(Error::Kind::usage, fmt::format("TRAPLINE_PERF_STACK is '{}'", printable(setting)),
                    fmt::format("give a number of bytes from {} to {}, or unset it", least, most));
    return static_cast<std::uint32_t>(*size - *size % sizeof(std::uint64_t));
}

class PerfEngine final : public RingEngine {
public:
    PerfEngine(const Settings& settings, EventSink& sink, std::size_t sideband_ring_size)
        : RingEngine(sink, sideband_ring_size, true),
          format_(permitted_format(settings)),
          rings_(sample_rings(settings)),
          decoder_(format_, rings_.by_cpu().rbegin()->first + 1) {
        format_.stack_size = std::min(requested_stack_size().value_or(stack_size_for(rings_.ring_size())),
                                      static_cast<std::uint32_t>(rings_.ring_size() / 4));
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
    bool decode(const Record& record, Event& event, MemoryAccess& trap) override {
        return decoder_.decode(record, event, trap);
    }

    SampleFormat format_;
    CpuRings rings_;
    StackStarts stack_starts_;
    SampleDecoder decoder_;
};

}  // namespace

std::unique_ptr<Engine> open_perf(const Settings& settings, EventSink& sink) {
    std::unique_ptr<PerfEngine> engine;
    try {
        engine = std::make_unique<PerfEngine>(settings, sink, 2 * Sideband::usual_ring_size);
    } catch (const Error& error) {
        if (error.kind() != Error::Kind::exhausted) throw;
        // The sideband may have taken what little memory this user can still lock.
        engine = std::make_unique<PerfEngine>(settings, sink, os::page_size());
    }
    engine->open(settings);
    return engine;
}

}  // namespace trapline::capture
