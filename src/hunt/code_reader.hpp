// Finding the instructions of a function at which a thread is worth holding, and the functions that it leads
// to.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "arch/calls.hpp"
#include "arch/instructions.hpp"
#include "hunt/sampled_access.hpp"

namespace trapline::hunt {

/// A function of the C library that is certain to touch the memory of its arguments, and takes no lock.
struct MemoryFunction {
    std::string_view name;
    std::optional<Access> first;   ///< What it does to the memory that its first argument points to.
    std::optional<Access> second;  ///< Likewise.
    bool has_size = false;         ///< In its third argument. Otherwise only the first byte is certain.
};

/// An instruction that may touch memory of other threads, or a call of a function that does.
struct HoldPoint {
    Address instruction = 0;
    const MemoryFunction* callee = nullptr;
    /// For a load: the store that follows within a few instructions, with no jump, call or other store
    /// between.
    Address next_store = 0;
};

struct FunctionOutline {
    std::vector<HoldPoint> points;
    std::vector<Address> indirect_calls;
    std::vector<Address> callees;  ///< With the code whose address it takes.
    /// Does it decode as a compiler's code does? If not, there may be data among these instructions.
    bool is_regular = false;
};

class CodeReader {
public:
    FunctionOutline read(debuginfo::AddressSpace& space, Range function);

private:
    /// A name that the dynamic linker looks up for a pointer.
    struct Import {
        std::string_view name;
        bool is_looked_up = false;
        const debuginfo::Module* module = nullptr;  ///< That defines it.
        Address address = 0;                        ///< In that module's file.
    };

    /// `is_certain` unless it is a conditional jump.
    void add_transfer(debuginfo::AddressSpace& space, const arch::Transfer& transfer, bool is_certain,
                      FunctionOutline& outline);
    Import* import_at(debuginfo::AddressSpace& space, Address slot);
    static std::optional<Address> definition_of(debuginfo::AddressSpace& space, Import& import);

    std::map<const debuginfo::Module*, std::map<Address, Import>> imports_;
};

/// Is it memory that a module maps read-only, at least once it is relocated?
bool is_constant(debuginfo::AddressSpace& space, Address address);

}  // namespace trapline::hunt
