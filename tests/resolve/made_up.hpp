// A process that does not exist, with a clock that the test sets: all that src/resolve needs in place of a
// kernel.
#pragma once

#include <gmock/gmock.h>

#include <map>

#include "os/clock.hpp"
#include "resolve/value_tracker.hpp"

namespace trapline::resolve {

constexpr Address data = 0x10'0000;
constexpr std::uint64_t ms = os::millisecond;
constexpr Tid first_thread{101};
constexpr Tid second_thread{102};

/// Code and data. Each function starts at a multiple of 256.
class MadeUpMemory final : public arch::Code {
public:
    void put(Address address, std::span<const std::byte> bytes) {
        for (const std::byte byte : bytes) bytes_[address++] = byte;
    }
    void put(Address address, std::uint64_t word) { put(address, std::as_bytes(std::span(&word, 1))); }

    std::size_t read_some(Address address, std::span<std::byte> into) override {
        std::size_t count = 0;
        for (; count < into.size() && bytes_.contains(address + count); ++count)
            into[count] = bytes_[address + count];
        return count;
    }
    std::optional<Range> function_at(Address address) override {
        const Address begin = address & ~Address{0xff};
        return bytes_.contains(begin) ? std::optional(Range{begin, begin + 0x100}) : std::nullopt;
    }
    bool is_volatile(Address /*address*/) override { return false; }

private:
    std::map<Address, std::byte> bytes_;
};

class MadeUpProcess : public ::testing::Test, public Output {
protected:
    /// A watch on `size` bytes at `data` that hold zeros, as has been read while the process was stopped.
    WatchedRange& watch(std::uint64_t size = 8, Access access = Access::write,
                        Cover cover = Cover::registers) {
        memory.put(data, std::vector<std::byte>(size));
        const Range range{data, data + size};
        const auto watched = std::make_shared<WatchedRange>(
            WatchedRange{.place = {range, "x"}, .access = access, .cover = cover});
        if (cover == Cover::registers) {
            watched->slots = arch::slots_for(range, access == Access::read ? Access::read_write : access);
            ValueTracker::track(*watched, range);
        }
        ranges.insert(watched);
        ValueTracker::read_unknown(ranges, memory);
        return *watched;
    }

    void hit(const Hit& made, select::Verdict verdict, bool keep,
             const select::Repeats& /*repeats*/) override {
        hits.push_back(made);
        verdicts.push_back(verdict);
        kept.push_back(keep);
    }
    void unseen(Unseen change) override { unseen_changes.push_back(std::move(change)); }
    void gap(Code code, const std::string& /*reason*/) override { gaps.push_back(code.name()); }

    std::uint64_t now_ns = 1000 * ms;
    Settings settings{.watches = {"x"}};
    ValueTracker values{settings, [this] { return now_ns; }};

    MadeUpMemory memory;
    debuginfo::ModuleStore store;
    debuginfo::AddressSpace space{store, Pid(1 << 30)};
    arch::Decoder decoder{memory};
    RangeSet ranges;
    HitExpressions expressions;
    ProcessView process{space.pid(), space, decoder, memory, ranges, &expressions, "worker"};

    std::vector<Hit> hits;
    std::vector<select::Verdict> verdicts;
    std::vector<bool> kept;
    std::vector<Unseen> unseen_changes;
    std::vector<std::string> gaps;
};

/// "OLD>NEW", with "?" for what is unknown.
inline std::string change_of(const Value& before, const Value& after) {
    const auto text = [](const Value& value) { return is_known(value) ? to_string(value) : "?"; };
    return text(before) + '>' + text(after);
}

}  // namespace trapline::resolve
