#include "patch/log_reader.hpp"

namespace trapline::patch {
namespace {

/// Of one ring. They stay in the cache from the first pass over them to the second.
constexpr std::uint64_t most_entries_at_once = 8192;

void sort_by_time(std::vector<Write>& writes) {
    std::ranges::stable_sort(writes, {}, [](const Write& write) { return write.entry.ticks; });
}

}  // namespace

/// Finds the first and the last write to each word. With `ends_at_break`, the batch ends before a write that
/// found another value than the one before it had left.
void LogReader::scan(Ring& ring, bool ends_at_break) {
    const std::span<const Label> labels = catalogue_.labels();
    const std::span<const WatchedWord> words = catalogue_.words();
    std::array<const arch::LogEntry*, Catalogue::most_words> last{};
    for (std::uint64_t position = ring.tail, end = ring.end; position != end; ++position) {
        const arch::LogEntry& entry = ring[position];
        const std::uint32_t label = entry.label;
        if (label == 0 || label >= labels.size()) continue;
        const std::size_t word = labels[label].word;
        if (last[word] == nullptr) {
            batch_.firsts.push_back({entry, ring.thread});
        } else if (ends_at_break && ((entry.before ^ last[word]->after) & words[word].mask) != 0) {
            ring.end = position;
            break;
        }
        last[word] = &entry;
    }
    for (const arch::LogEntry* entry : std::span(last).first(words.size()))
        if (entry != nullptr) batch_.lasts.push_back({*entry, ring.thread});
}

/// Goes backwards, since it is the last hits that are passed on singly.
void LogReader::sum_up(const Ring& ring) {
    const std::span<const Label> labels = catalogue_.labels();
    const std::size_t singles = settings_.single_hits;
    const auto first_hit = std::ssize(batch_.hits);
    tallies_.resize(labels.size());
    for (std::uint64_t position = ring.end, tail = ring.tail; position != tail;) {
        const arch::LogEntry& entry = ring[--position];
        const std::uint32_t number = entry.label;
        if (number == 0 || number >= labels.size()) {
            rings_.note_damage();
            continue;
        }
        const Label label = labels[number];
        if (label.is_rejected) continue;
        Tally& tally = tallies_[number];
        if (tally.singles >= singles) {
            tally.others.add(label.value, entry.before, entry.after);
            continue;
        }
        if (label.value.kind != resolve::ValueInWord::Kind::intricate && tally.singles++ == 0)
            labels_seen_.push_back(number);
        tally.oldest_hit = batch_.hits.size();
        batch_.hits.push_back({entry, ring.thread});
    }
    for (const std::uint32_t number : labels_seen_) {
        const Tally tally = std::exchange(tallies_[number], {});
        batch_.hits[tally.oldest_hit].repeats = tally.others.repeats(labels[number].value);
    }
    labels_seen_.clear();
    std::reverse(batch_.hits.begin() + first_hit, batch_.hits.end());
}

const Batch* LogReader::read(std::uint64_t ticks) {
    const std::size_t threads = rings_.find_parts(ticks, most_entries_at_once);
    if (threads == 0) return nullptr;
    batch_.firsts.clear();
    batch_.hits.clear();
    batch_.lasts.clear();
    batch_.size = 0;
    batch_.is_unbroken = rings_.size() == 1;
    for (Ring& ring : rings_) {
        if (ring.end == ring.tail) continue;
        scan(ring, batch_.is_unbroken);
        sum_up(ring);
        batch_.size += ring.end - ring.tail;
        ring.finish_part();
    }
    // These are copies, so what is checked here stays so.
    const auto has_no_label = [&](const Write& write) {
        return write.entry.label >= catalogue_.labels().size();
    };
    for (std::vector<Write>* writes : {&batch_.firsts, &batch_.hits, &batch_.lasts}) {
        if (std::erase_if(*writes, has_no_label) != 0) rings_.note_damage();
        if (threads > 1 || writes == &batch_.lasts) sort_by_time(*writes);
    }
    return &batch_;
}

}  // namespace trapline::patch
