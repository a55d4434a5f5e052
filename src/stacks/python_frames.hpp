// The Python functions that a thread of CPython 3.11 to 3.13 is running. It needs no debug information.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "debuginfo/modules/address_space.hpp"
#include "trapline/memory.hpp"
#include "trapline/stack.hpp"

namespace trapline::stacks {

/// One call of the interpreter's loop, which runs any number of Python functions.
struct Evaluation {
    Address variable = 0;  ///< That of one of the call's own locals, by which its C frame is found.
    Stack frames;
};

/// Is it, by its name, a program or library that holds CPython?
bool is_python_file(std::string_view path) noexcept;

class PythonFrames {
public:
    /// Those of the thread whose stack `is_on_stack` describes, innermost first. The thread must not run
    /// meanwhile. Empty for any other program, and if anything in its memory is not as expected.
    std::vector<Evaluation> read(debuginfo::AddressSpace& space, Memory& memory,
                                 const std::function<bool(Address)>& is_on_stack);

    struct Layout;

    /// An interpreter in one process.
    struct Runtime {
        const Layout* layout = nullptr;
        Address state = 0;      ///< `_PyRuntime`.
        Address code_type = 0;  ///< `PyCode_Type`.
    };

private:
    const std::optional<Runtime>& runtime_in(debuginfo::AddressSpace& space);
    Stack intern(std::vector<Frame> frames);

    std::map<std::uint64_t, std::optional<Runtime>> runtimes_;  ///< By `AddressSpace::layout`.
    std::map<std::string, Stack> stacks_;
};

}  // namespace trapline::stacks
