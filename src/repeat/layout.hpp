// What the kernel hands a new program on its stack, and where the program's memory will lie.
#pragma once

#include <string>
#include <vector>

#include "ptrace/tracer.hpp"

namespace trapline::repeat {

/// Of a thread that stands at its exec.
class InitialStack {
public:
    InitialStack(trace::Tracer& tracer, Tid thread);

    /// The bytes of AT_RANDOM, of which the C library makes its stack canary and its pointer guard.
    std::string random_bytes() const;
    void set_random_bytes(const std::string& bytes) const;

    /// Has the C library make system calls for what it would ask the vDSO.
    void hide_vdso();

    /// Moves the stack, the heap and all later mappings, by amounts that depend only on `seed`.
    void shift_layout(unsigned seed);

private:
    /// The place in `words_` of the auxiliary vector's entry with that key; of its last if there is none.
    std::size_t entry(std::uint64_t key) const;
    void store(Address address, std::span<const std::byte> bytes) const;

    trace::Tracer& tracer_;
    trace::Tracee thread_;
    arch::Registers registers_;
    std::vector<std::uint64_t> words_;  ///< From the count of arguments to the end of the auxiliary vector.
    std::size_t auxiliary_ = 0;
};

}  // namespace trapline::repeat
