#include "hunt/tally.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "debuginfo/elf/elf_file.hpp"
#include "hunt/exemptions.hpp"
#include "os/proc.hpp"

namespace trapline::hunt {
namespace {

constexpr std::size_t most_spots = 1 << 15;
constexpr std::size_t most_pairs = 1 << 12;
constexpr std::size_t most_examples = 512;
constexpr std::size_t most_lines = 1 << 10;
constexpr std::size_t most_uses_of_a_line = 64;

/// One race is a defect, and one sample of false sharing has seen it recur. The rest may be chance.
constexpr std::uint64_t least_count(Finding::Kind kind) noexcept {
    return kind == Finding::Kind::race || kind == Finding::Kind::false_sharing ? 1 : 2;
}

/// Adds the words of `data` that are nearest below `target`.
void add_pointers(Example& example, Range data, Address target) {
    constexpr std::size_t longest_search = 256 << 10;
    constexpr std::size_t most_pointers = 8;
    constexpr std::uint64_t furthest = 1 << 24;
    std::vector<Address> words(std::min(data.size(), longest_search) / sizeof(Address));
    example.first.program->memory.read_some(data.begin, std::as_writable_bytes(std::span(words)));
    for (std::size_t i = 0; i < words.size(); ++i) {
        if (words[i] == 0 || target - words[i] > furthest) continue;
        example.pointers[data.begin + i * sizeof(Address)] = words[i];
        if (example.pointers.size() > most_pointers)
            example.pointers.erase(
                std::ranges::min_element(example.pointers, {}, [](const auto& each) { return each.second; }));
    }
}

/// Where the block ends, if glibc's `malloc` has made one at `begin`. Other memory seldom passes for one.
std::optional<Address> end_of_block(Memory& memory, Address begin) {
    constexpr Address alignment = 2 * sizeof(Address);
    constexpr Address previous_in_use = 1;
    constexpr Address is_mapped = 2;
    const auto size_field_of = [&](Address block) {
        Address field = 0;
        memory.read_some(block - sizeof field, std::as_writable_bytes(std::span(&field, 1)));
        return field;
    };
    const Address field = begin % alignment == 0 ? size_field_of(begin) : 0;
    const Address size = field & ~(alignment - 1);
    if (size < 2 * alignment) return {};
    if ((field & is_mapped) != 0)
        return size % os::page_size() == 0 ? std::optional(begin + size - alignment) : std::nullopt;
    return (size_field_of(begin + size) & previous_in_use) != 0 ? std::optional(begin + size - sizeof field)
                                                                : std::nullopt;
}

/// The variables that point to blocks are known only after the program has gone.
void add_other_blocks(Example& example) {
    std::set<Address> values;
    for (const auto& [address, target] : example.pointers) values.insert(target);
    for (const SampledAccess* sampled : {&example.first, &example.second}) {
        values.insert(sampled->registers.general.begin(), sampled->registers.general.end());
        for (std::size_t at = 0; const auto word = debuginfo::object_at<Address>(sampled->stack, at);
             at += sizeof(Address))
            values.insert(*word);
    }
    const Address address = example.first.range.begin;
    for (const Address value : values) {
        if (!example.mapping.contains(value) || value >= address) continue;
        if (const auto end = end_of_block(example.first.program->memory, value); end && *end <= address)
            example.other_blocks.insert(value);
    }
}

Example witness_of(const SampledAccess& first, const SampledAccess& second) {
    Example example{first, second, {os::comm_of(first.tid), os::comm_of(second.tid)}};
    debuginfo::AddressSpace& space = first.program->space;
    if (space.module_at(first.range.begin)) return example;
    const auto code = space.module_at(caller_outside_runtime(first));
    for (const os::Mapping& mapping : os::mappings_of(first.pid())) {
        if (mapping.range.contains(first.range.begin)) {
            example.in_shared_mapping = mapping.shared;
            example.mapping = mapping.range;
        }
        if (code && mapping.protection == (PROT_READ | PROT_WRITE) && mapping.range.overlaps(code->range))
            add_pointers(example, mapping.range & code->range,
                         std::max(first.range.begin, second.range.begin));
    }
    add_other_blocks(example);
    return example;
}

}  // namespace

Range line_at(Address address) noexcept {
    constexpr long usual_size = 64;
    static const Address size = std::max(sysconf(_SC_LEVEL1_DCACHE_LINESIZE), usual_size);
    const Address begin = address - address % size;
    return {begin, begin + size};
}

CodeSite site_of(const Program& program, Address code) {
    const debuginfo::LoadedModule loaded = program->space.module_at(code).value_or(debuginfo::LoadedModule{});
    return {loaded.module, code - loaded.bias};
}

CodeSite site_of(const SampledAccess& sampled) {
    CodeSite site = site_of(sampled.program, sampled.ip());
    site.caller = site_of(sampled.program, caller_outside_runtime(sampled)).address;
    return site;
}

Use use_of(const SampledAccess& sampled, std::string thread_name) {
    constexpr std::ptrdiff_t most_frames = 8;
    const auto& frames = sampled.unwound.frames;
    return {.range = sampled.range,
            .tid = sampled.tid,
            .writes = writes(sampled.access),
            .thread_name = std::move(thread_name),
            .program = sampled.program,
            .frames = {frames.begin(), frames.begin() + std::min(std::ssize(frames), most_frames)}};
}

void Tally::open(Finding::Kind kind, const CodeSite& site, double weight) {
    totals_[kind] += weight;
    const std::pair key(kind, site);
    if (sites_.size() < most_spots || sites_.contains(key)) sites_[key].opened += weight;
}

Tally::Pair& Tally::pair_of(Finding::Kind kind, const CodeSite& first, const CodeSite& second) {
    const std::tuple key(kind, first, second);
    if (pairs_.size() == most_pairs && !pairs_.contains(key))
        std::erase_if(pairs_, [](const auto& entry) { return !entry.second.evidence.example; });
    Pair& pair = pairs_[key];
    pair.evidence.kind = kind;
    return pair;
}

void Tally::settle(Finding::Kind kind, const SampledAccess& sample, const SampledAccess* second) {
    const auto site = sites_.find({kind, site_of(sample)});
    if (site == sites_.end()) return;
    site->second.settled += sample.weight;
    if (second != nullptr) count(pair_of(kind, site->first.second, site_of(*second)), sample, *second);
}

void Tally::compare_store(const SampledAccess& store, bool is_silent) {
    const auto site = sites_.find({Finding::Kind::silent_store, site_of(store)});
    if (site == sites_.end()) return;
    site->second.compared += store.weight;
    if (is_silent) count(pair_of(Finding::Kind::silent_store, site->first.second, {}), store, store);
}

void Tally::count(Pair& pair, const SampledAccess& sample, const SampledAccess& second) {
    pair.weight += sample.weight;
    Evidence& evidence = pair.evidence;
    if (++evidence.count < least_count(evidence.kind) || evidence.example) return;
    if (examples_ == most_examples) {
        // The rarest pair is dropped.
        Evidence* rarest = &evidence;
        for (auto& [key, other] : pairs_)
            if (other.evidence.example && other.evidence.count < rarest->count) rarest = &other.evidence;
        if (rarest == &evidence) return;
        rarest->example.reset();
        --examples_;
    }
    evidence.example = witness_of(sample, second);
    ++examples_;
}

void Tally::refute(Finding::Kind kind, const SampledAccess& sample, const SampledAccess& second) {
    ++pair_of(kind, site_of(sample), site_of(second)).evidence.refuted;
}

void Tally::note_use(Pid pid, const SampledAccess& sampled) {
    const std::pair key(pid, line_at(sampled.range.begin).begin);
    if (uses_.size() == most_lines && !uses_.contains(key)) return;
    std::set<Use>& uses = uses_[key];
    if (uses.size() < most_uses_of_a_line &&
        !uses.contains({sampled.range, sampled.tid, writes(sampled.access)}))
        uses.insert(use_of(sampled, os::comm_of(sampled.tid)));
}

std::set<Use> Tally::uses_near(const SampledAccess& sampled) const {
    const auto found = uses_.find({sampled.pid(), line_at(sampled.range.begin).begin});
    return found != uses_.end() ? found->second : std::set<Use>{};
}

std::vector<const Evidence*> Tally::evidence() {
    std::vector<const Evidence*> all;
    std::map<CodeSite, double> paired_silent_stores;
    for (auto& [key, pair] : pairs_) {
        const auto& [kind, first, second] = key;
        if (!pair.evidence.example) continue;
        const Weights& site = sites_.at({kind, first});
        const bool is_paired = second != CodeSite{};
        pair.evidence.share =
            pair.weight / (is_paired ? site.settled : site.compared) * site.opened / totals_.at(kind);
        if (is_paired) all.push_back(&pair.evidence);
        if (is_paired && kind == Finding::Kind::silent_store)
            paired_silent_stores[second] += pair.evidence.share;
    }
    // A pair says more, so a store stands alone only if pairs explain little of it.
    for (auto& [key, pair] : pairs_) {
        const auto& [kind, store, second] = key;
        if (!pair.evidence.example || second != CodeSite{}) continue;
        const double paired = paired_silent_stores[store];
        pair.evidence.share -= paired;
        if (pair.evidence.share > paired) all.push_back(&pair.evidence);
    }
    return all;
}

}  // namespace trapline::hunt
