// Stacks that share their frames. A program has few distinct frames, and any number of stacks made of them.
//
// A stack from a pool holds four bytes for each frame. `Stack::begin` must give an array, so it expands the
// stack: it copies every frame, for as long as the stack lives. Code that sees every stack of a run uses a
// `FrameView` or a `FrameCache` instead.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/hash_index.hpp"
#include "trapline/stack.hpp"

namespace trapline {

using FrameNumber = std::uint32_t;

/// Numbers distinct frames from 0. Its stacks may outlive it, and other threads may use them while it grows.
class FramePool {
public:
    FramePool();
    FramePool(FramePool&&) noexcept = default;
    FramePool& operator=(FramePool&&) noexcept = default;

    FrameNumber number_of(const Frame& frame);
    /// The reference lasts as long as the pool.
    const Frame& operator[](FrameNumber number) const noexcept;
    std::size_t size() const noexcept { return size_; }

    Stack stack(std::span<const FrameNumber> numbers) const;

    /// How many frames its living stacks have copied by being expanded.
    std::size_t expanded_frames() const noexcept;

    struct Storage;

private:
    std::shared_ptr<Storage> storage_;
    HashIndex index_;
    FrameNumber size_ = 0;
};

/// The frames of any stack, without expanding it. The stack must outlive the view.
class FrameView {
public:
    class Iterator;

    explicit FrameView(const Stack& stack) noexcept : body_(stack.body_.get()), size_(stack.size()) {}

    std::size_t size() const noexcept { return size_; }
    /// As for `Stack`, a frame that it does not have is `Frame{}`.
    const Frame& operator[](std::size_t index) const noexcept;
    Iterator begin() const noexcept;
    Iterator end() const noexcept;

    /// Null for a stack that is from no pool. Such a stack has no numbers either.
    const std::shared_ptr<const FramePool::Storage>& pool() const noexcept;
    std::span<const FrameNumber> numbers() const noexcept;

private:
    const Stack::Body* body_;
    std::size_t size_;
};

class FrameView::Iterator {
public:
    using iterator_category = std::forward_iterator_tag;
    using value_type = Frame;
    using difference_type = std::ptrdiff_t;

    Iterator() = default;
    Iterator(FrameView view, std::size_t index) noexcept : view_(view), index_(index) {}

    const Frame& operator*() const noexcept { return view_[index_]; }
    const Frame* operator->() const noexcept { return &**this; }
    Iterator& operator++() noexcept { return ++index_, *this; }
    Iterator operator++(int) noexcept { return {view_, index_++}; }
    bool operator==(const Iterator& other) const noexcept { return index_ == other.index_; }

private:
    FrameView view_{Stack()};
    std::size_t index_ = 0;
};

inline FrameView::Iterator FrameView::begin() const noexcept {
    return {*this, 0};
}

inline FrameView::Iterator FrameView::end() const noexcept {
    return {*this, size_};
}

/// A stack with its own copy of the frames: for one look at them, which leaves `stack` compact.
Stack expanded_copy(const Stack& stack);

/// Remembers a result for each frame of a pool, for as long as that pool or one of its stacks lives.
template <typename Result>
class FrameCache {
public:
    /// Gives `use` the result of `make` for each frame, innermost first.
    template <typename Make, typename Use>
    void for_each(const Stack& stack, Make make, Use use) {
        const FrameView frames(stack);
        if (!frames.pool()) {
            for (const Frame& frame : frames) use(make(frame));
            return;
        }
        auto& results = results_for(frames.pool());
        for (std::size_t index = 0; const FrameNumber number : frames.numbers()) {
            if (number >= results.size()) results.resize(number + 1);
            std::optional<Result>& result = results[number];
            if (!result) result = make(frames[index]);
            use(*result);
            ++index;
        }
    }

private:
    using Pool = std::shared_ptr<const FramePool::Storage>;

    struct Entry {
        Pool::weak_type pool;
        std::vector<std::optional<Result>> results;
    };

    std::vector<std::optional<Result>>& results_for(const Pool& pool) {
        for (Entry& entry : entries_)
            if (!entry.pool.owner_before(pool) && !pool.owner_before(entry.pool)) return entry.results;
        std::erase_if(entries_, [](const Entry& entry) { return entry.pool.expired(); });
        return entries_.emplace_back(Entry{pool, {}}).results;
    }

    std::vector<Entry> entries_;
};

/// A pool that takes in the frames of other stacks, and looks at each frame of another pool only once.
class FrameImporter {
public:
    /// Appends the numbers that the frames have in `pool()`.
    void append(const Stack& stack, std::vector<FrameNumber>& numbers);

    FramePool& pool() noexcept { return pool_; }
    const FramePool& pool() const noexcept { return pool_; }

private:
    FramePool pool_;
    FrameCache<FrameNumber> known_;
};

}  // namespace trapline
