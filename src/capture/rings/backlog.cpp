#include "capture/rings/backlog.hpp"

#include <algorithm>
#include <cstring>
#include <span>

namespace trapline::capture {
namespace {

using Words = std::vector<std::uint64_t>;

/// Seven bits to a byte, the low ones first.
void put_number(std::vector<std::uint8_t>& out, std::uint64_t number) {
    for (; number >= 0x80; number >>= 7) out.push_back(static_cast<std::uint8_t>(number | 0x80));
    out.push_back(static_cast<std::uint8_t>(number));
}

std::uint64_t get_number(const std::uint8_t*& in) noexcept {
    std::uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
        const std::uint8_t byte = *in++;
        number |= std::uint64_t{byte & 0x7fU} << shift;
        if (byte < 0x80) return number;
    }
}

/// Makes `words`, which were at `from`, into `size` words at `to`. Those at the same address stay; the
/// rest are zero.
void rebase(Words& words, Address from, Address to, std::size_t size) {
    if (to >= from) {
        const std::size_t gone = std::min<std::size_t>((to - from) / 8, words.size());
        words.erase(words.begin(), words.begin() + static_cast<std::ptrdiff_t>(gone));
    } else {
        words.insert(words.begin(), std::min<std::size_t>((from - to) / 8, size), 0);
    }
    words.resize(size);
}

/// For each word that differs, its distance from the last such and the bits that differ; then 0.
void put_changes(std::vector<std::uint8_t>& out, const Words& before, const Words& after) {
    constexpr std::size_t block = 32;
    std::size_t done = 0;
    for (std::size_t begin = 0; begin < after.size(); begin += block) {
        const std::size_t end = std::min(begin + block, after.size());
        if (std::memcmp(&before[begin], &after[begin], (end - begin) * 8) == 0) continue;
        for (std::size_t i = begin; i < end; ++i) {
            if (before[i] == after[i]) continue;
            put_number(out, i + 1 - done);
            put_number(out, before[i] ^ after[i]);
            done = i + 1;
        }
    }
    put_number(out, 0);
}

void apply_changes(const std::uint8_t*& in, Words& words) noexcept {
    std::size_t done = 0;
    while (const std::uint64_t distance = get_number(in)) {
        done += distance;
        words[done - 1] ^= get_number(in);
    }
}

}  // namespace

void Backlog::push(Record& record) {
    Record& latest = pushed_[record.thread % pushed_.size()];
    encoded_.clear();
    put_number(encoded_, record.thread);
    put_number(encoded_, record.time_ns - latest.time_ns);
    put_number(encoded_, record.lost - latest.lost);
    put_number(encoded_, record.repeats);
    put_number(encoded_, record.fields.size());
    latest.fields.resize(record.fields.size());
    put_changes(encoded_, latest.fields, record.fields);
    put_number(encoded_, record.stack_address ^ latest.stack_address);
    put_number(encoded_, record.stack.size());
    rebase(latest.stack, latest.stack_address, record.stack_address, record.stack.size());
    put_changes(encoded_, latest.stack, record.stack);
    std::swap(latest, record);

    if (chunks_.empty() || chunks_.back().size() + encoded_.size() > chunk_size) {
        const std::size_t capacity = std::max(chunk_size, encoded_.size());
        chunks_.emplace_back().reserve(capacity);
        oversize_ += capacity - chunk_size;
    }
    chunks_.back().insert(chunks_.back().end(), encoded_.begin(), encoded_.end());
}

void Backlog::pop(Record& record) {
    const std::vector<std::uint8_t>& chunk = chunks_.front();
    const std::uint8_t* in = chunk.data() + read_;
    const auto thread = static_cast<std::uint32_t>(get_number(in));
    Record& latest = popped_[thread % popped_.size()];
    latest.thread = thread;
    latest.time_ns += get_number(in);
    latest.lost += get_number(in);
    latest.repeats = static_cast<std::uint32_t>(get_number(in));
    latest.fields.resize(get_number(in));
    apply_changes(in, latest.fields);
    const Address address = latest.stack_address ^ get_number(in);
    rebase(latest.stack, latest.stack_address, address, get_number(in));
    latest.stack_address = address;
    apply_changes(in, latest.stack);
    record = latest;

    read_ = in - chunk.data();
    if (read_ == chunk.size()) {
        oversize_ -= std::max(chunk_size, chunk.size()) - chunk_size;
        chunks_.pop_front();
        read_ = 0;
    }
}

}  // namespace trapline::capture
