// What the `Tracker` keeps about one process.
#pragma once

#include "control/loader.hpp"
#include "heap/tracker.hpp"
#include "os/proc.hpp"

namespace trapline::heap {

/// How many arguments of a call are kept.
constexpr std::size_t argument_count = 4;

struct Tracker::OpenCall {
    Function function;
    Address entry = 0;
    Address frame = 0;  ///< The canonical frame address.
    Address returns_to = 0;
    std::array<std::uint64_t, argument_count> arguments{};
    Call call;
    BlockPointer block;  ///< The one that it was given.
    std::uint64_t blocks_before = 0;
    /// In place of the arguments, for a call that has begun without a stop.
    std::optional<std::uint64_t> logged_size;
    std::optional<std::uint64_t> logged_header;

    std::optional<std::uint64_t> size() const noexcept {
        if (logged_size) return logged_size;
        if (function.fixed_size != 0) return function.fixed_size;
        if (function.size_argument.value_or(argument_count) >= argument_count) return {};
        const std::uint64_t given = arguments[*function.size_argument];
        if (function.kind == Function::Kind::allocate_array) return given * arguments[0];
        const std::uint64_t unit = function.kind == Function::Kind::allocate_pages ? os::page_size() : 1;
        return (given + unit - 1) / unit * unit;
    }
};

struct Tracker::State final : control::ProcessData {
    /// What a fork inherits.
    struct Knowledge {
        std::optional<control::Loader> loader;
        std::shared_ptr<const Allocators> allocators;
        BlockTable table;
        bool has_older_blocks = false;
        /// For each FREE of a pool, the first of its arguments that has been seen to be a block.
        std::map<Address, std::size_t> block_arguments;
        /// For each pool of unknown size, the least distance between two of its blocks.
        std::map<Layer, std::uint64_t> strides;
    } known;

    std::map<Address, control::Change> entries;
    /// They stay for the next call from the same place, since setting one stops every thread.
    std::map<Address, control::Change> returns;
    std::map<Tid, std::vector<OpenCall>> open;
    /// Each thread's outermost calls that have returned, as the times of their returns by those of their
    /// entries.
    std::map<std::pair<Tid, std::uint64_t>, std::uint64_t> past;

    // For `--patch`
    bool has_hooks = false;
    std::map<Tid, BlockPointer> reallocating;  ///< What each thread's logged call of `realloc` was given.
    std::map<Address, Range> call_sites;       ///< The module of the allocator, by where its calls return to.

    std::shared_ptr<ProcessData> forked(control::Process& child, Tid creator) const override {
        const auto copy = std::make_shared<State>();
        copy->known = known;
        if (const auto calls = open.find(creator); calls != open.end())
            copy->open[os::main_thread(child.pid)] = calls->second;
        if (has_hooks) copy->forget_recent_calls(creator);
        return copy;
    }

    void forget_recent_calls(Tid creator);
    bool is_called_as_allocator(const Stack& stack) const;

    bool awaits_return_to(Address address) const {
        return std::ranges::any_of(open, [&](const auto& thread) {
            return std::ranges::count(thread.second, address, &OpenCall::returns_to) != 0;
        });
    }
};

}  // namespace trapline::heap
