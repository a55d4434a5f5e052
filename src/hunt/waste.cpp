// Dead stores, silent stores and redundant loads: what next touches the bytes of a sampled access?
#include "arch/footprint.hpp"
#include "hunt/analysis.hpp"
#include "hunt/outcome_cache.hpp"
#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

/// The programmer has no say in what calls and returns do at the top of the stack, and an atomic operation is
/// made for the sake of other threads.
bool can_be_waste(const Program& /*program*/, const arch::Registers& registers, const arch::Preview& preview,
                  Range range) {
    constexpr std::uint64_t pushed = 2 * sizeof(Address);
    return !preview.atomic &&
           !Range{registers.sp() - pushed, registers.sp() + sizeof(Address)}.contains(range);
}

std::vector<std::byte> bytes_at(const Program& program, Range range) {
    std::vector<std::byte> bytes(range.size());
    if (program->memory.read_some(range.begin, bytes) != bytes.size()) bytes.clear();
    return bytes;
}

class Waste final : public Analysis {
public:
    using Analysis::Analysis;

    void sample(const SamplePoint& moment) override {
        const CodeSite place = site_of(sampler().program(moment.pid), moment.ip);
        if (const auto skipped = outcomes_.plan(place, sampler())) {
            auto sampled = sampler().pick(moment.pid, moment.tid, can_be_waste, *skipped);
            std::vector<std::byte> before;
            if (sampled && !perform(*sampled, before)) sampled.reset();
            outcomes_.record(place, sampled ? &*sampled : nullptr,
                             sampled ? kinds_of(*sampled) : std::vector<Kind>{});
            outcomes_.count(place, moment.weight, tally());
            if (sampled && writes(sampled->access)) tally().compare_store(*sampled, before == sampled->value);
            if (sampled) begin_watch(std::move(*sampled));
        } else {
            outcomes_.count(place, moment.weight, tally());
        }
    }

    void on_trap(const trace::Stop& stop, const arch::Slot& slot) override {
        for (Watch& watch : watches_) {
            if (watch.sample.pid() != stop.pid || watch.slot != slot.range || stop.time_ns < watch.armed_ns)
                continue;
            auto next = sampler().explain(stop, slot);
            if (!next)
                watch.open.clear();
            else if (writes(watch.sample.access))
                follow_store(watch, *next);
            else
                follow_load(watch, *next);
        }
        drop_settled();
    }

    /// No slot traps on what the kernel does.
    void after_stop(const trace::Stop& entry) override {
        if (entry.kind != trace::Stop::Kind::syscall_entry) return;
        using CallKind = arch::Footprint::Kind;
        for (Watch& watch : watches_) {
            const auto state =
                watch.sample.pid() == entry.pid ? trace::Tracee(entry.tid).state() : std::nullopt;
            if (!state) continue;
            const arch::Footprint footprint =
                arch::footprint_of(entry.syscall.number, entry.syscall.arguments, state->registers().sp(),
                                   watch.sample.program->memory, true);
            const auto holds_it = [&](const arch::SyscallBuffer& each) {
                return each.range.overlaps(watch.slot);
            };
            if (footprint.kind == CallKind::fork || footprint.kind == CallKind::asynchronous ||
                std::ranges::any_of(footprint.buffers, holds_it))
                clear(watch);
        }
        drop_settled();
    }

    void cancel(Pid pid) override {
        std::erase_if(watches_, [&](const Watch& watch) { return watch.sample.pid() == pid; });
    }

private:
    using Kind = Finding::Kind;

    struct Watch {
        SampledAccess sample;
        Range slot;
        std::uint64_t armed_ns = 0;
        std::uint64_t expires = 0;  ///< The watch with the lowest gives way to a new one.
        unsigned unwritten = 0;     ///< A bit for each byte of `slot` that still holds what was stored.
        std::vector<Kind> open;     ///< What it may yet turn out to be.

        bool may_be(Kind kind) const { return std::ranges::count(open, kind) != 0; }
    };

    static std::vector<Kind> kinds_of(const SampledAccess& sampled) {
        if (!writes(sampled.access)) return {Kind::redundant_load};
        return {Kind::dead_store, Kind::silent_store};
    }

    /// Has the thread make the access, and reads what it finds and what it leaves.
    bool perform(SampledAccess& sampled, std::vector<std::byte>& before) const {
        // No other thread may get at the bytes before it has a slot on them.
        sampler().tracer().hold(sampled.pid());
        before = bytes_at(sampled.program, sampled.range);
        if (sampler().perform(sampled)) sampled.value = bytes_at(sampled.program, sampled.range);
        return !sampled.value.empty();
    }

    void begin_watch(SampledAccess sampled) {
        Watch watch{.slot = sampler().slot_within(sampled.range, Access::read_write).range,
                    .armed_ns = os::now_ns(),
                    .expires = count_sample() + lifetime(),
                    .open = kinds_of(sampled)};
        watch.unwritten = bits_of(watch, watch.slot);
        watch.sample = std::move(sampled);
        if (watches_.size() == arch::slot_count)
            watches_.erase(std::ranges::min_element(watches_, {}, &Watch::expires));
        arm(watches_.emplace_back(std::move(watch)).sample.pid());
    }

    std::vector<arch::Slot> slots_of(Pid pid, Tid tid) const override {
        std::vector<arch::Slot> slots;
        for (const Watch& watch : watches_) {
            const bool reads_matter = watch.may_be(Kind::dead_store) ||
                                      (watch.may_be(Kind::redundant_load) && watch.sample.tid == tid);
            if (watch.sample.pid() == pid)
                slots.push_back({watch.slot, reads_matter ? Access::read_write : Access::write});
        }
        return slots;
    }

    /// In samples. Most watches soon give way and a few stay long, so that distant pairs are seen too.
    std::uint64_t lifetime() const {
        constexpr std::uint64_t longest = 256;
        return longest / (1 + sampler().random(longest));
    }

    static unsigned bits_of(const Watch& watch, Range range) {
        const Range common = range & watch.slot;
        return common.empty() ? 0 : ((1U << common.size()) - 1) << (common.begin - watch.slot.begin);
    }

    void follow_store(Watch& watch, SampledAccess& next) {
        if (reads(next.access)) settle(watch, Kind::dead_store, nullptr);
        if (!writes(next.access)) return;
        const unsigned before = std::exchange(watch.unwritten, watch.unwritten & ~bits_of(watch, next.range));
        if (next.repeats && !next.finished && watch.unwritten != 0 && watch.unwritten != before) return;
        if (next.atomic) return clear(watch);
        if (watch.may_be(Kind::silent_store))
            settle(watch, Kind::silent_store, has_same_value(watch, next) ? &next : nullptr);
        if (watch.unwritten == 0 || watch.unwritten == before)
            settle(watch, Kind::dead_store, watch.unwritten == 0 ? &next : nullptr);
    }

    void follow_load(Watch& watch, SampledAccess& next) {
        if (!writes(next.access) && next.tid != watch.sample.tid) return;
        const bool is_redundant = !writes(next.access) && has_same_value(watch, next);
        settle(watch, Kind::redundant_load, is_redundant ? &next : nullptr);
    }

    /// Of a wider access, a whole word must be the same.
    static bool has_same_value(const Watch& watch, SampledAccess& next) {
        const SampledAccess& first = watch.sample;
        const Range common = first.range & next.range;
        if (common != next.range && (common.empty() || common.size() < arch::slot_width)) return false;
        next.value = bytes_at(next.program, next.range);
        return !next.value.empty() &&
               std::ranges::equal(
                   std::span(first.value).subspan(common.begin - first.range.begin, common.size()),
                   std::span(next.value).subspan(common.begin - next.range.begin, common.size()));
    }

    void settle(Watch& watch, Kind kind, const SampledAccess* second) {
        if (std::erase(watch.open, kind) == 0) return;
        if (second != nullptr && sampler().tracer().threads(second->pid()).size() > 1) {
            // Another thread may have trapped earlier, and be reported later.
            sampler().tracer().hold(second->pid());
            if (sampler().tracer().has_waiting()) return;
        }
        tally().settle(kind, watch.sample, second);
    }

    /// It was no waste of any kind.
    void clear(Watch& watch) {
        while (!watch.open.empty()) settle(watch, watch.open.front(), nullptr);
    }

    void drop_settled() {
        std::erase_if(watches_, [](const Watch& watch) { return watch.open.empty(); });
    }

    OutcomeCache outcomes_;
    std::vector<Watch> watches_;
};

}  // namespace

std::unique_ptr<Analysis> find_waste(Sampler& sampler, Tally& tally) {
    return std::make_unique<Waste>(sampler, tally);
}

}  // namespace trapline::hunt
