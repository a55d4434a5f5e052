// Finding things by their hashes, where the things themselves are kept in an array.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace trapline {

inline constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;

/// For hashing a sequence. Only the addition waits for the word before, so the multiplications overlap.
constexpr std::uint64_t add_to_hash(std::uint64_t hash, std::uint64_t word) noexcept {
    return std::rotl(hash, 5) + (word + 1) * golden_ratio;
}

template <typename Words>
constexpr std::uint64_t hash_of_words(const Words& words, std::uint64_t hash = 0) noexcept {
    for (const std::uint64_t word : words) hash = add_to_hash(hash, word);
    return hash;
}

/// It numbers the things from 0, in the order in which they are added, and takes 16 to 32 bytes for each.
class HashIndex {
public:
    /// The number for which `is_wanted` holds, among those that were added with that hash.
    template <typename Test>
    std::optional<std::uint32_t> find(std::uint64_t hash, Test is_wanted) const {
        const std::uint32_t tag = tag_of(hash);
        for (std::size_t at = tag;; ++at) {
            const Slot slot = slots_[at & (slots_.size() - 1)];
            if (slot.number == none) return {};
            if (slot.tag == tag && is_wanted(slot.number)) return slot.number;
        }
    }

    /// Returns the next number.
    std::uint32_t add(std::uint64_t hash) {
        if (2 * (std::size_t{size_} + 1) > slots_.size())
            for (const Slot slot : std::exchange(slots_, std::vector<Slot>(2 * slots_.size())))
                if (slot.number != none) place(slot);
        place({tag_of(hash), size_});
        return size_++;
    }

private:
    static constexpr std::uint32_t none = UINT32_MAX;

    struct Slot {
        std::uint32_t tag = 0;
        std::uint32_t number = none;
    };

    static std::uint32_t tag_of(std::uint64_t hash) noexcept {
        return static_cast<std::uint32_t>((hash ^ hash >> 32) * golden_ratio >> 32);
    }

    void place(Slot slot) noexcept {
        const std::size_t mask = slots_.size() - 1;
        std::size_t at = slot.tag & mask;
        while (slots_[at].number != none) at = (at + 1) & mask;
        slots_[at] = slot;
    }

    std::vector<Slot> slots_ = std::vector<Slot>(16);
    std::uint32_t size_ = 0;
};

}  // namespace trapline
