#include "base/frame_pool.hpp"

#include <array>
#include <atomic>
#include <bit>

namespace trapline {

/// Each chunk has twice the room of the one before, so no frame ever moves.
struct FramePool::Storage {
    static constexpr std::size_t first_chunk_size = 32;

    std::array<std::vector<Frame>, 28> chunks;
    mutable std::atomic<std::size_t> expanded_frames = 0;

    static std::size_t chunk_of(std::size_t number) noexcept {
        return std::bit_width(number / first_chunk_size + 1) - 1;
    }

    const Frame& at(FrameNumber number) const noexcept {
        const std::size_t chunk = chunk_of(number);
        return *(chunks[chunk].data() + (number + first_chunk_size - (first_chunk_size << chunk)));
    }
};

struct Stack::Body {
    std::shared_ptr<const FramePool::Storage> pool;
    std::vector<FrameNumber> numbers;
    /// Owned. With a pool it is null until the stack is expanded.
    mutable std::atomic<const std::vector<Frame>*> frames = nullptr;

    ~Body() {
        if (pool && frames != nullptr) pool->expanded_frames -= numbers.size();
        delete frames;
    }
};

Stack::Stack(std::vector<Frame> frames) {
    auto body = std::make_shared<Body>();
    body->frames = new std::vector(std::move(frames));
    body_ = std::move(body);
}

const Frame* Stack::begin() const {
    if (!body_) return nullptr;
    const std::vector<Frame>* frames = body_->frames;
    if (frames != nullptr) return frames->data();
    auto own = std::make_unique<std::vector<Frame>>();
    own->reserve(size());
    for (const FrameNumber number : body_->numbers) own->push_back(body_->pool->at(number));
    if (!body_->frames.compare_exchange_strong(frames, own.get())) return frames->data();
    body_->pool->expanded_frames += size();
    return own.release()->data();
}

std::size_t Stack::size() const noexcept {
    return !body_ ? 0 : body_->pool ? body_->numbers.size() : body_->frames.load()->size();
}

const Frame& Stack::operator[](std::size_t index) const {
    return index < size() ? begin()[index] : FrameView(*this)[index];
}

FramePool::FramePool() : storage_(std::make_shared<Storage>()) {}

FrameNumber FramePool::number_of(const Frame& frame) {
    const std::uint64_t hash = hash_of_words(std::array<std::uint64_t, 3>{
        std::hash<std::string>{}(frame.function), frame.address.value_or(0), std::uint64_t(frame.line)});
    if (const auto known = index_.find(hash, [&](FrameNumber each) { return (*this)[each] == frame; }))
        return *known;
    const std::size_t chunk = Storage::chunk_of(size_);
    std::vector<Frame>& frames = storage_->chunks[chunk];
    frames.reserve(Storage::first_chunk_size << chunk);
    // Whatever can fail comes before the frame is in one place and not in the other.
    Frame copy = frame;
    index_.add(hash);
    frames.push_back(std::move(copy));
    return size_++;
}

const Frame& FramePool::operator[](FrameNumber number) const noexcept {
    return storage_->at(number);
}

Stack FramePool::stack(std::span<const FrameNumber> numbers) const {
    auto body = std::make_shared<Stack::Body>();
    body->pool = storage_;
    body->numbers.assign(numbers.begin(), numbers.end());
    Stack stack;
    stack.body_ = std::move(body);
    return stack;
}

std::size_t FramePool::expanded_frames() const noexcept {
    return storage_->expanded_frames;
}

const Frame& FrameView::operator[](std::size_t index) const noexcept {
    if (index < size_) return body_->pool ? body_->pool->at(body_->numbers[index]) : (*body_->frames)[index];
    static const Frame unknown;
    return unknown;
}

const std::shared_ptr<const FramePool::Storage>& FrameView::pool() const noexcept {
    static const std::shared_ptr<const FramePool::Storage> none;
    return body_ != nullptr ? body_->pool : none;
}

std::span<const FrameNumber> FrameView::numbers() const noexcept {
    return body_ != nullptr ? body_->numbers : std::span<const FrameNumber>();
}

Stack expanded_copy(const Stack& stack) {
    const FrameView frames(stack);
    return frames.pool() ? Stack(std::vector<Frame>(frames.begin(), frames.end())) : stack;
}

void FrameImporter::append(const Stack& stack, std::vector<FrameNumber>& numbers) {
    known_.for_each(
        stack, [&](const Frame& frame) { return pool_.number_of(frame); },
        [&](FrameNumber number) { numbers.push_back(number); });
}

}  // namespace trapline
