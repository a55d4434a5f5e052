// False and true sharing: which bytes of a sampled access's cache line does another thread touch?
#include "hunt/analysis.hpp"
#include "hunt/shared_memory.hpp"
#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

/// How long the other threads are watched for each part of the line: long enough to get a processor.
constexpr std::uint64_t search_ns = 8 * os::millisecond;

/// Once two threads have met: how long both have to come back, and how long they are watched after that.
constexpr std::uint64_t return_ns = 40 * os::millisecond;
constexpr std::uint64_t check_ns = 4 * os::millisecond;

/// A timer stops a thread after its slowest instructions, which are locks and atomics; what false sharing
/// costs is often paid there too. So many instructions lead out of a lock, and to the code around it.
constexpr int steps_out_of_a_lock = 32;

/// As much of a line as the slots cover at once.
constexpr std::uint64_t part_size = arch::slot_count * arch::slot_width;

bool can_be_shared(const Program& /*program*/, const arch::Registers& registers,
                   const arch::Preview& /*preview*/, Range range) {
    return !is_own_memory(registers, range);
}

constexpr Range moved(Range range, Address offset) noexcept {
    return {range.begin + offset, range.end + offset};
}

/// A trial first searches the line for a second thread. If that touches other bytes, it is false sharing only
/// if both keep at it, and neither needs the bytes of the other: as a rule, a lock and its data share a line.
class Sharing final : public Analysis {
public:
    using Analysis::Analysis;

    void sample(const SamplePoint& moment) override {
        std::vector<SampledAccess> ahead =
            sampler().accesses_ahead(moment.pid, moment.tid, can_be_shared, steps_out_of_a_lock);
        if (ahead.empty()) return;
        count_sample();
        for (SampledAccess& sampled : ahead) {
            sampled.weight = moment.weight;
            for (const Kind kind : {Kind::false_sharing, Kind::true_sharing})
                tally().open(kind, site_of(sampled), sampled.weight);
        }
        SampledAccess& sampled = choose(ahead);
        line_ = line_at(sampled.range.begin);
        part_ = sampled.range.begin - sampled.range.begin % part_size;
        parts_left_ = line_.size() / part_size;
        offsets_ = offsets_of_sharers(moment.pid, line_.begin, sampler().tracer().processes());
        join(std::move(sampled), search_ns);
    }

    void on_trap(const trace::Stop& stop, const arch::Slot& slot) override {
        if (sides_.empty() || std::ranges::count(slots_of(stop.pid, stop.tid), slot) == 0) return;
        const Address offset = offsets_.at(stop.pid);
        for (Side& side : sides_) {
            if (side.sampled.tid != stop.tid || moved(side.slot, offset) != slot.range) continue;
            side.recurs = true;
            if (std::ranges::all_of(sides_, &Side::recurs)) deadline_ns_ = os::now_ns() + check_ns;
            return;
        }
        auto sampled = sampler().explain(stop, slot);
        if (!sampled) return cancel(stop.pid);
        sampled->range = moved(sampled->range, -offset);
        sampled->offset = offset;
        const auto shared = std::ranges::find_if(sides_, [&](const Side& side) {
            return side.sampled.tid != stop.tid && side.sampled.range.overlaps(sampled->range);
        });
        for (const SampledAccess* each : {&sides_.front().sampled, &*sampled})
            tally().note_use(sides_.front().sampled.pid(), *each);
        if (shared == sides_.end() && sides_.size() == 1) return join(std::move(*sampled), return_ns);

        if (sides_.size() == 2) tally().refute(Kind::false_sharing, sides_[0].sampled, sides_[1].sampled);
        // If it is the second thread's bytes that are shared, they are counted when they are sampled.
        finish(Kind::true_sharing, shared == sides_.begin() ? &*sampled : nullptr);
    }

    std::optional<std::uint64_t> deadline_ns() const noexcept override {
        return sides_.empty() ? std::nullopt : std::optional(deadline_ns_);
    }

    bool is_concluding() const noexcept override {
        return sides_.size() == 2 && std::ranges::all_of(sides_, &Side::recurs);
    }

    void on_deadline() override {
        if (sides_.size() == 2 || --parts_left_ == 0)
            return finish(Kind::false_sharing,
                          std::ranges::all_of(sides_, &Side::recurs) ? &sides_.back().sampled : nullptr);
        part_ = part_ + part_size == line_.end ? line_.begin : part_ + part_size;
        watch_for(search_ns);
    }

    void cancel(Pid pid) override {
        if (offsets_.contains(pid)) sides_.clear();
    }

private:
    using Kind = Finding::Kind;

    struct Side {
        SampledAccess sampled;
        Range slot;
        bool recurs = false;
    };

    /// Trials are few, so an access goes first if neither its instruction nor its line has had one. The rest
    /// are equally likely, which keeps the outcomes of an instruction a fair sample of it.
    SampledAccess& choose(std::vector<SampledAccess>& ahead) {
        constexpr std::size_t most_remembered = 1 << 12;
        const auto line_of = [](const SampledAccess& sampled) {
            return std::pair(sampled.pid(), line_at(sampled.range.begin).begin);
        };
        const auto fresh = std::partition(ahead.begin(), ahead.end(), [&](const SampledAccess& sampled) {
            return tried_sites_.contains(site_of(sampled)) || tried_lines_.contains(line_of(sampled));
        });
        const auto choices = std::span(fresh == ahead.end() ? ahead.begin() : fresh, ahead.end());
        SampledAccess& chosen = choices[sampler().random(choices.size())];
        if (tried_sites_.size() == most_remembered) tried_sites_.clear();
        if (tried_lines_.size() == most_remembered) tried_lines_.clear();
        tried_sites_.insert(site_of(chosen));
        tried_lines_.insert(line_of(chosen));
        return chosen;
    }

    std::vector<arch::Slot> slots_of(Pid pid, Tid tid) const override {
        if (sides_.empty() || !offsets_.contains(pid)) return {};
        std::vector<arch::Slot> slots = slots_as_sampled(tid);
        for (arch::Slot& slot : slots) slot.range = moved(slot.range, offsets_.at(pid));
        return slots;
    }

    /// At the addresses of the process that was sampled.
    std::vector<arch::Slot> slots_as_sampled(Tid tid) const {
        std::vector<arch::Slot> slots;
        const SampledAccess& first = sides_.front().sampled;
        if (sides_.size() == 1 && tid != first.tid)
            for (Address word = part_; word < part_ + part_size; word += arch::slot_width)
                slots.push_back(conflict_with({word, word + arch::slot_width}, first.access));
        if (sides_.size() == 1 || (tid != first.tid && tid != sides_.back().sampled.tid)) return slots;
        for (const Side& side : sides_) {
            if (side.sampled.tid != tid)
                slots.push_back(conflict_with(side.slot, side.sampled.access));
            else if (!side.recurs)
                slots.push_back({side.slot, Access::read_write});
        }
        return slots;
    }

    void join(SampledAccess sampled, std::uint64_t period_ns) {
        const Range slot = sampler().slot_within(sampled.range & line_, sampled.access).range;
        sides_.push_back({std::move(sampled), slot});
        watch_for(period_ns);
    }

    void watch_for(std::uint64_t period_ns) {
        for (const auto& [pid, offset] : offsets_) arm(pid);
        deadline_ns_ = os::now_ns() + period_ns;
    }

    void finish(Kind kind, const SampledAccess* second) {
        for (const Kind each : {Kind::false_sharing, Kind::true_sharing})
            tally().settle(each, sides_.front().sampled, each == kind ? second : nullptr);
        sides_.clear();
    }

    std::vector<Side> sides_;  ///< None between trials; the sample; then the other thread's access too.
    std::map<Pid, Address> offsets_;  ///< Of the line, in each process that has it.
    std::set<CodeSite> tried_sites_;
    std::set<std::pair<Pid, Address>> tried_lines_;
    Range line_;
    Address part_ = 0;
    std::uint64_t parts_left_ = 0;
    std::uint64_t deadline_ns_ = 0;
};

}  // namespace

std::unique_ptr<Analysis> find_sharing(Sampler& sampler, Tally& tally) {
    return std::make_unique<Sharing>(sampler, tally);
}

}  // namespace trapline::hunt
