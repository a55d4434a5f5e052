// Telling the user's own code from the standard library, the allocator and the language's runtime.
#pragma once

#include <string_view>

#include "trapline/stack.hpp"

namespace trapline::select {

/// "the C library", "the C++ library", "the Go runtime" and so on; empty for any other frame. Other installed
/// libraries count as the user's, since a bug is as likely there.
std::string_view runtime_of(const Frame& frame) noexcept;

bool is_in_go(const Frame& frame) noexcept;

/// Could it be the C library's code that calls `main`, or a thread's function?
bool is_startup(const Frame& frame) noexcept;

/// Is that frame the `main` that the compiler writes to start a Rust or a Fortran program?
bool is_generated_main(const Stack& stack, std::size_t index);

inline bool is_own_code(const Frame& frame) noexcept {
    return !frame.kernel && runtime_of(frame).empty();
}

}  // namespace trapline::select
