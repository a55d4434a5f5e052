// A random C program, and what it does to one record.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "random/statements.hpp"

namespace trapline::testing {

/// Where the record is, and so what a SPEC says.
enum class Storage { global, behind_pointer, local, shared_mapping, private_mapping };

struct RandomProgram {
    Storage storage = Storage::global;
    std::string source;
    std::map<int, Statement> statements;  ///< By line.

    /// What comes before a member's name in a SPEC.
    std::string member_prefix() const;
    /// The SPEC of the whole record.
    std::string record_spec() const;
};

/// Statements run in threads, signal handlers, and children of fork and vfork, but one at a time unless they
/// race.
RandomProgram random_program(Choices& choices, Storage storage);

}  // namespace trapline::testing
