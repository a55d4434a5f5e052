#include "hunt/tally.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "hunt/exemptions.hpp"
#include "os/proc.hpp"

namespace trapline::hunt {
namespace {

constexpr std::size_t most_spots = 1 << 15;
constexpr std::size_t most_pairs = 1 << 12;
constexpr std::size_t most_witnesses = 512;
constexpr std::size_t most_lines = 1 << 10;
constexpr std::size_t most_uses_of_a_line = 64;

/// One race is a defect, and one sample of false sharing has seen it recur. The rest may be chance.
constexpr std::uint64_t least_count(Finding::Kind kind) noexcept {
    return kind == Finding::Kind::race || kind == Finding::Kind::false_sharing ? 1 : 2;
}

/// Adds the words of `data` that are nearest below `target`.
void add_pointers(Witness& witness, Range data, Address target) {
    constexpr std::size_t longest_search = 256 << 10;
    constexpr std::size_t most_pointers = 8;
    constexpr std::uint64_t furthest = 1 << 24;
    std::vector<Address> words(std::min(data.size(), longest_search) / sizeof(Address));
    witness.first.program->memory.read_some(data.begin, std::as_writable_bytes(std::span(words)));
    for (std::size_t i = 0; i < words.size(); ++i) {
        if (words[i] == 0 || target - words[i] > furthest) continue;
        witness.pointers[data.begin + i * sizeof(Address)] = words[i];
        if (witness.pointers.size() > most_pointers)
            witness.pointers.erase(
                std::ranges::min_element(witness.pointers, {}, [](const auto& each) { return each.second; }));
    }
}

Witness witness_of(const Touch& first, const Touch& second) {
    Witness witness{first, second, {os::comm_of(first.tid), os::comm_of(second.tid)}};
    debuginfo::AddressSpace& space = first.program->space;
    if (space.module_at(first.range.begin)) return witness;
    const auto code = space.module_at(caller_outside_runtime(first));
    for (const os::Mapping& mapping : os::mappings_of(first.pid())) {
        if (mapping.range.contains(first.range.begin)) witness.in_shared_mapping = mapping.shared;
        if (code && mapping.protection == (PROT_READ | PROT_WRITE) && mapping.range.overlaps(code->range))
            add_pointers(witness, mapping.range & code->range,
                         std::max(first.range.begin, second.range.begin));
    }
    return witness;
}

}  // namespace

Range line_at(Address address) noexcept {
    constexpr long usual_size = 64;
    static const Address size = std::max(sysconf(_SC_LEVEL1_DCACHE_LINESIZE), usual_size);
    const Address begin = address - address % size;
    return {begin, begin + size};
}

Spot spot_of(const Program& program, Address code) {
    const debuginfo::LoadedModule loaded = program->space.module_at(code).value_or(debuginfo::LoadedModule{});
    return {loaded.module, code - loaded.bias};
}

Spot spot_of(const Touch& touch) {
    Spot spot = spot_of(touch.program, touch.ip());
    spot.caller = spot_of(touch.program, caller_outside_runtime(touch)).address;
    return spot;
}

void Tally::open(Finding::Kind kind, const Spot& spot, double weight) {
    totals_[kind] += weight;
    const std::pair key(kind, spot);
    if (spots_.size() < most_spots || spots_.contains(key)) spots_[key].opened += weight;
}

Tally::Pair& Tally::pair_of(Finding::Kind kind, const Touch& first, const Touch& second) {
    const std::tuple key(kind, spot_of(first), spot_of(second));
    if (pairs_.size() == most_pairs && !pairs_.contains(key))
        std::erase_if(pairs_, [](const auto& entry) { return !entry.second.evidence.witness; });
    Pair& pair = pairs_[key];
    pair.evidence.kind = kind;
    return pair;
}

void Tally::settle(Finding::Kind kind, const Touch& sample, const Touch* second) {
    const auto spot = spots_.find({kind, spot_of(sample)});
    if (spot == spots_.end()) return;
    spot->second.settled += sample.weight;
    if (second == nullptr) return;
    Pair& pair = pair_of(kind, sample, *second);
    pair.weight += sample.weight;
    Evidence& evidence = pair.evidence;
    if (++evidence.count < least_count(kind) || evidence.witness) return;
    if (witnesses_ == most_witnesses) {
        // The rarest gives way.
        Evidence* rarest = &evidence;
        for (auto& [key, other] : pairs_)
            if (other.evidence.witness && other.evidence.count < rarest->count) rarest = &other.evidence;
        if (rarest == &evidence) return;
        rarest->witness.reset();
        --witnesses_;
    }
    evidence.witness = witness_of(sample, *second);
    ++witnesses_;
}

void Tally::refute(Finding::Kind kind, const Touch& sample, const Touch& second) {
    ++pair_of(kind, sample, second).evidence.refuted;
}

void Tally::note_use(const Touch& touch) {
    const std::pair key(touch.pid(), line_at(touch.range.begin).begin);
    if (uses_.size() == most_lines && !uses_.contains(key)) return;
    std::set<Use>& uses = uses_[key];
    if (uses.size() < most_uses_of_a_line) uses.insert({touch.range, touch.tid, writes(touch.access)});
}

std::set<Use> Tally::uses_near(const Touch& touch) const {
    const auto found = uses_.find({touch.pid(), line_at(touch.range.begin).begin});
    return found != uses_.end() ? found->second : std::set<Use>{};
}

std::vector<const Evidence*> Tally::evidence() {
    std::vector<const Evidence*> all;
    for (auto& [key, pair] : pairs_) {
        if (!pair.evidence.witness) continue;
        const Weights& spot = spots_.at({pair.evidence.kind, std::get<1>(key)});
        pair.evidence.share = pair.weight / spot.settled * spot.opened / totals_.at(pair.evidence.kind);
        all.push_back(&pair.evidence);
    }
    return all;
}

}  // namespace trapline::hunt
