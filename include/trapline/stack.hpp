// Call stacks.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trapline/types.hpp"

namespace trapline {

/// One function on a stack. Empty text and line 0 mean "unknown".
struct Frame {
    std::string function;  ///< Demangled and qualified, without parameters.
    std::string file;
    int line = 0;        ///< For a caller, the line of its call.
    std::string module;  ///< The path of the program or library.
    /// The instruction for the innermost frame, and the return address for a caller.
    std::optional<Address> address;
    /// `address` less the start of the symbol that holds it, or of the module if `function` is unknown.
    std::uint64_t offset = 0;
    bool inlined = false;    ///< Inlined into the next frame.
    bool tail_call = false;  ///< It left by a jump; it is inferred, and no longer on the real stack.
    bool kernel = false;
    std::vector<std::string> aliases;  ///< The function's other names.
    std::string source;                ///< The text of the line, for the innermost frames that have it.
    std::string language;              ///< "python" for a frame of an interpreter; else empty.

    bool operator==(const Frame&) const = default;
};

/// Frames, innermost first. Immutable, and cheap to copy: copies share their frames. The stacks of a run are
/// kept compactly until the first look at a frame, which allocates. Several threads may look at once.
class Stack {
public:
    Stack() = default;
    explicit Stack(std::vector<Frame> frames);

    const Frame* begin() const;
    const Frame* end() const { return begin() + size(); }
    std::size_t size() const noexcept;
    bool empty() const noexcept { return size() == 0; }
    /// A frame that the stack does not have is `Frame{}`, in which all is unknown.
    const Frame& front() const { return (*this)[0]; }
    const Frame& operator[](std::size_t index) const;

    /// The same for copies of one stack, for as long as one of them lives: a key for caches.
    /// Equal stacks usually, but not always, have the same identity.
    const void* identity() const noexcept { return body_.get(); }

private:
    friend class FramePool;
    friend class FrameView;
    struct Body;

    std::shared_ptr<const Body> body_;
};

}  // namespace trapline
