// The bpf engine: a program in the kernel copies memory, registers and stack at each trap.
#include <algorithm>
#include <bit>
#include <cstring>
#include <future>
#include <map>

#include "capture/bpf/filters.hpp"
#include "capture/bpf/kernel_layout.hpp"
#include "capture/bpf/program.hpp"
#include "capture/rings/ring_engine.hpp"
#include "os/quiet_thread.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
namespace {

template <class Part>
constexpr std::size_t words_of = sizeof(Part) / 8;

/// A record's fields are the program's record without its stack.
class BpfFeed final : public Feed {
public:
    BpfFeed(const BpfProgram& program, std::size_t size)
        : fd_(program.ring_fd()), control_(program.control()), ring_(fd_, size, trapline_longest_record) {}

    int fd() const noexcept override { return fd_; }
    double fill() const noexcept override { return ring_.fill(); }

    bool read(Record& record) override {
        const auto words = ring_.front();
        if (words.empty()) return read_loss(record);
        TraplineTrap trap;
        std::memcpy(&trap, words.data(), offsetof(TraplineTrap, slot));
        const auto stack = words.subspan(trap.stack_offset, trap.stack_size / 8);
        record.time_ns = time_ns_ = trap.time_ns;
        record.lost = lost_ = std::max<std::uint64_t>(lost_, trap.dropped);
        record.thread = trap.tid;
        record.repeats = trap.tally != 0 ? close_tally(trap.tally - 1) : 0;
        record.fields.assign(words.begin(), stack.begin());
        record.fields[offsetof(TraplineTrap, time_ns) / 8] = 0;
        record.stack_address = trap.stack_address;
        record.stack.assign(stack.begin(), stack.end());
        ring_.pop(words);
        return true;
    }

private:
    std::uint32_t close_tally(std::size_t index) noexcept {
        return static_cast<std::uint32_t>(__atomic_exchange_n(&control_.tallies[index], 0, __ATOMIC_SEQ_CST));
    }

    /// Tells of traps that were dropped after the last that fitted.
    bool read_loss(Record& record) {
        const std::uint64_t dropped = shared_load(control_.dropped);
        if (dropped == lost_) return false;
        record = {.time_ns = time_ns_, .lost = lost_ = dropped};
        return true;
    }

    int fd_;
    TraplineControl& control_;
    os::BpfRing ring_;
    std::uint64_t time_ns_ = 0;
    std::uint64_t lost_ = 0;
};

/// Each megabyte takes the kernel about a millisecond to set up, so the ring only bridges the time until
/// the merger's thread runs.
std::size_t bpf_ring_size(const Settings& settings) {
    const std::size_t usual = std::clamp<std::size_t>(os::online_cpus().size() << 20, 16 << 20, 32 << 20);
    const std::size_t size = settings.ring_size != 0 ? settings.ring_size : usual;
    return std::bit_floor(std::clamp<std::size_t>(size, 4 * os::page_size(), 1 << 30));
}

bool may_trap_in_kernel(const Settings& settings) {
    if (!settings.kernel) return false;
    try {
        try_breakpoint([](perf_event_attr& attributes) { attributes.exclude_kernel = 0; });
        return true;
    } catch (const Error& error) {
        if (!settings.user || error.kind() != Error::Kind::permission) throw;
        return false;
    }
}

BpfProgram with_layout(std::future<BpfProgram> loading) {
    const TraplineLayout layout = read_kernel_layout();
    BpfProgram program = loading.get();
    program.control().layout = layout;
    return program;
}

arch::Registers registers_from(std::span<const std::uint64_t> words, std::size_t offset) noexcept {
    return arch::from_pt_regs(words.subspan(offset / 8, trapline_pt_regs_words));
}

KernelState kernel_state_from(std::span<const std::uint64_t> part, bool has_code) noexcept {
    const arch::Registers registers = registers_from(part, offsetof(TraplineKernelPart, registers));
    const std::size_t chain_size = part[offsetof(TraplineKernelPart, chain_size) / 8];
    const auto code =
        std::as_bytes(part).subspan(offsetof(TraplineKernelPart, code), sizeof TraplineKernelPart::code);
    return {.registers = registers,
            .chain = part.subspan(offsetof(TraplineKernelPart, chain) / 8, chain_size),
            .code = has_code ? stacks::SavedBytes{registers.ip() - trapline_code_before, code}
                             : stacks::SavedBytes{}};
}

/// The words that the program reads after a fault on their pages: the lowest that any thread watches, since
/// stacks come last and keep their pages.
class WatchedWords {
public:
    explicit WatchedWords(TraplineControl& control) noexcept : control_(control) {}

    void set(Tid thread, std::span<const arch::Slot> slots) {
        std::vector<Address>& own = by_thread_[thread];
        for (const Address word : std::exchange(own, {}))
            if (--users_[word] == 0) users_.erase(word);
        for (const arch::Slot& slot : slots)
            if (slot.access != Access::execute)
                ++users_[own.emplace_back(arch::word_around(slot.range.begin).begin)];
        if (own.empty()) by_thread_.erase(thread);
        auto next = users_.upper_bound(0);
        for (__u64& word : control_.words) shared_store(word, next != users_.end() ? next++->first : 0);
    }

private:
    TraplineControl& control_;
    std::map<Tid, std::vector<Address>> by_thread_;
    std::map<Address, int> users_;
};

class BpfEngine final : public RingEngine {
public:
    BpfEngine(std::future<BpfProgram> loading, const Settings& settings, EventSink& sink)
        : RingEngine(sink, Sideband::usual_ring_size, false),
          sees_kernel_(may_trap_in_kernel(settings)),
          program_(with_layout(std::move(loading))),
          control_(program_.control()),
          filters_(control_),
          words_(control_) {}

    ~BpfEngine() override { stop(); }

    void open(const Settings& settings) {
        std::vector<std::unique_ptr<Feed>> feeds;
        feeds.push_back(std::make_unique<BpfFeed>(program_, control_.ring_size));
        const auto connect = [fd = program_.fd("trapline_trap")](os::PerfEvent& event, std::optional<int>) {
            event.attach_program(fd);
        };
        const auto connect_page_faults = [fd = program_.fd("trapline_page_fault")](os::PerfEvent& event) {
            event.attach_program(fd);
        };
        start(std::move(feeds), {[](perf_event_attr&) {}, connect, {}, connect_page_faults}, settings);
        shared_store(control_.runs, 0);
    }

    Abilities abilities() const noexcept override {
        return {.sees_kernel = sees_kernel_, .reads_memory = true};
    }

    bool cover(Tid thread, std::span<const arch::Slot> slots, Reach reach) override {
        counts_own_reads_ |= sees_kernel_ && std::ranges::any_of(slots, arch::counts_handler_reads);
        filters_.distrust();
        words_.set(thread, slots);
        return RingEngine::cover(thread, slots, reach);
    }

    void forget(Tid thread) override {
        words_.set(thread, {});
        RingEngine::forget(thread);
    }

    void set_slots_off(bool off) override {
        filters_.distrust();
        RingEngine::set_slots_off(off);
    }

    bool set_extra_ranges(std::span<const Range> extras) override {
        const auto too_long = [](Range range) { return range.size() > trapline_max_extra_size; };
        if (extras.size() > trapline_max_extras || std::ranges::any_of(extras, too_long)) return false;
        // A trap in between reads some old ranges and some new, and says which.
        for (std::size_t i = 0; i < extras.size(); ++i)
            control_.extras[i] = {extras[i].begin, extras[i].size()};
        shared_store(control_.extra_count, static_cast<__u32>(extras.size()));
        return true;
    }

    /// The kernel would test the old value if the trap came before the access.
    TrapFilter* trap_filter() noexcept override {
        return arch::timing_at_trap == Timing::after ? &filters_ : nullptr;
    }
    std::uint64_t trap_count() override { return shared_load(control_.runs); }

private:
    void on_ended(Pid pid) override { filters_.release_if_ended(pid); }

    /// The kernel counts a trap but does not run the program while another BPF program is running on that
    /// CPU. Those traps are lost, unless it was this program that read a watched word.
    std::uint64_t traps_due(std::uint64_t counted) override {
        const std::uint64_t runs = trap_count();
        return (counts_own_reads_ ? runs : std::max(runs, counted)) - shared_load(control_.skipped);
    }

    bool decode(const Record& record, Event& event, MemoryAccess& trap) override {
        std::span<const std::uint64_t> rest(record.fields);
        TraplineTrap raw;
        std::memcpy(&raw, rest.data(), offsetof(TraplineTrap, comm));
        const auto given = [&raw](unsigned flag, std::uint64_t value) {
            return (raw.flags & flag) != 0 ? std::optional(value) : std::nullopt;
        };
        const char* comm = reinterpret_cast<const char*>(rest.data()) + offsetof(TraplineTrap, comm);
        event.pid = static_cast<int>(raw.pid);
        event.tid = Tid(static_cast<int>(raw.tid));
        trap.slot().address = raw.slot;
        trap.in_parents_memory = (raw.flags & trapline_in_parents_memory) != 0;
        trap.cpu = static_cast<int>(raw.cpu);
        trap.comm = {comm, strnlen(comm, sizeof raw.comm)};
        trap.registers = registers_from(rest, offsetof(TraplineTrap, registers));
        trap.registers.thread_pointer = raw.thread_pointer;
        trap.slot().word = given(trapline_has_word, raw.word);
        trap.slot().previous_word = given(trapline_has_previous_word, raw.previous_word);
        if ((raw.flags & trapline_is_page_fault) != 0) {
            event.what = PageFault{.where = trap.slot(), .in_parents_memory = trap.in_parents_memory};
            return true;
        }
        if (trap.timing == Timing::before) trap.slot().previous_word = std::exchange(trap.slot().word, {});
        rest = rest.subspan(words_of<TraplineTrap>);

        trap.kernel.reset();
        if ((raw.flags & trapline_in_kernel) != 0) {
            trap.kernel = kernel_state_from(rest, (raw.flags & trapline_has_code) != 0);
            rest = rest.subspan(words_of<TraplineKernelPart>);
        }
        extras_.clear();
        for (std::uint32_t i = 0; i < raw.extra_count; ++i) {
            const TraplineExtra extra{rest[0], rest[1]};
            rest = rest.subspan(words_of<TraplineExtra>);
            extras_.push_back({extra.address, std::as_bytes(rest).first(extra.size)});
            rest = rest.subspan((extra.size + 7) / 8);
        }
        trap.extras = extras_;
        return true;
    }

    bool sees_kernel_;
    BpfProgram program_;
    TraplineControl& control_;
    BpfFilters filters_;
    WatchedWords words_;
    bool counts_own_reads_ = false;
    std::vector<stacks::SavedBytes> extras_;
};

}  // namespace

std::unique_ptr<Engine> open_bpf(const Settings& settings, EventSink& sink) {
    BpfProgram::check_permission();
    // Loading takes milliseconds. So do reading the kernel's types and a machine's first perf event.
    std::packaged_task<BpfProgram()> load([size = bpf_ring_size(settings)] { return BpfProgram(size); });
    std::future<BpfProgram> loading = load.get_future();
    const std::jthread loader = os::start_quiet_thread(std::move(load));
    auto engine = std::make_unique<BpfEngine>(std::move(loading), settings, sink);
    engine->open(settings);
    return engine;
}

}  // namespace trapline::capture
