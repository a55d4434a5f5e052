#include "watch/mapped_words.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "arch/thread_state.hpp"
#include "os/clock.hpp"
#include "os/proc.hpp"

namespace trapline::watch {

bool MappedWords::is_mapped(Pid pid, const Value& value) {
    // Below this, the usual vm.mmap_min_addr, nothing is mapped.
    constexpr Address lowest = 0x10000;
    constexpr Address far_from_counts = Address{1} << 40;
    constexpr std::uint64_t least_gap_ns = 20 * os::millisecond;
    constexpr std::size_t most_processes = 64;
    const auto* word = std::get_if<std::uint64_t>(&value);
    if (word == nullptr || *word < lowest || !arch::is_user_range({*word, *word + 1})) return false;
    if (processes_.size() > most_processes) processes_.clear();
    Mappings& known = processes_[pid];
    const auto holds_word = [&] {
        return std::ranges::any_of(known.ranges, [&](Range each) { return each.contains(*word); });
    };
    if (holds_word()) return true;
    if (const std::uint64_t now_ns = os::now_ns(); now_ns - known.read_ns >= least_gap_ns) {
        const auto mappings = os::mappings_of(pid);
        known.read_ns = now_ns;
        known.has_ended = mappings.empty();
        if (!known.has_ended) known.ranges.clear();
        for (const os::Mapping& mapping : mappings) known.ranges.push_back(mapping.range);
    }
    // A short program can end before its hits are read, and then only the size of the word is left to go by.
    return holds_word() || (known.has_ended && *word >= far_from_counts);
}

bool MappedWords::show_in_hex(const Hit& hit, Hit& shown) {
    const bool was_address = is_mapped(hit.pid, hit.old_value);
    const bool is_address = is_mapped(hit.pid, hit.new_value);
    if (!was_address && !is_address) return false;
    shown = hit;
    if (was_address) shown.old_text = fmt::format("{:#x}", std::get<std::uint64_t>(hit.old_value));
    if (is_address) shown.new_text = fmt::format("{:#x}", std::get<std::uint64_t>(hit.new_value));
    return true;
}

}  // namespace trapline::watch
