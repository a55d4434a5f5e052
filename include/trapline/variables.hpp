// Reading another process's variables by name.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trapline/error.hpp"
#include "trapline/value.hpp"

namespace trapline {

/// A copy of named memory, laid out by its type.
struct Variable {
    std::string path;                ///< Its full name, such as `table[3].value`.
    std::string type;                ///< As the source spells it; empty if unknown.
    std::optional<Address> address;  ///< Nothing for a local that is in registers.
    std::uint64_t size = 0;
    Value value;                    ///< Unknown if it has `members`.
    std::vector<Variable> members;  ///< Of a struct, or the elements of an array.
    bool truncated = false;         ///< It has more members than these.
    /// As the source would write it, where `value` and `members` do not tell: a container's elements, or
    /// `Some(5)`. Else empty.
    std::string text;
    std::vector<Range> holes;  ///< The parts of untyped memory that cannot be read. `value` has zeros there.
};

/// Debug information is kept from one read to the next; libraries that have been loaded since are found.
class VariableReader {
public:
    /// Throws `Error` if there is no such process, or it may not be read. `pid` may be a thread's id: then
    /// thread-locals and locals are looked for in that thread first.
    explicit VariableReader(Pid pid);
    VariableReader(VariableReader&&) noexcept;
    VariableReader& operator=(VariableReader&&) noexcept;
    ~VariableReader();

    /// `what` is `WHAT[/LEN]`, as in a SPEC. Reads up to 16 MiB, and gives up to 100,000 members in all. The
    /// process runs on, except that a local or a thread-local needs a backtrace. Throws `Error`.
    Variable read(std::string_view what);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline
