// What is the same in every rerun: the code, the debug information and the layout of memory.
#pragma once

#include <map>
#include <vector>

#include "arch/dataflow.hpp"
#include "control/process.hpp"
#include "heap/allocators.hpp"
#include "stacks/stack_service.hpp"

namespace trapline::why {

class Program {
public:
    /// `process` stands at the symptom.
    Program(control::Process& process, stacks::StackService& stack_service,
            std::span<const heap::Pool> pools);

    /// The instructions of the function that holds `pc`, without their operands' addresses; or none.
    const std::vector<arch::Operation>& listing(Address pc);
    /// The instruction that ends at `address`; null if that is unknown.
    const arch::Operation* instruction_before(Address address);
    /// The instructions of its function from which control can come to `address`.
    std::vector<const arch::Operation*> predecessors(Address address);
    std::optional<Address> entry_of(Address pc);

    /// Is the code the C or C++ library's, or the dynamic linker's?
    bool is_library(Address pc);
    /// The name of the symbol that holds `pc`; or empty.
    std::string symbol_at(Address pc);

    /// Is it in a part of a function that the compiler has put aside as rarely run?
    bool is_cold_part(Address pc);

    bool is_allocator(Address pc) const noexcept { return allocators.owns(pc); }
    /// The function of an allocator's interface that holds `pc`; or null.
    const heap::Function* allocator_function(Address pc);
    /// Is that function `free`, `realloc` or one of their kin?
    bool releases(Address pc);

    /// As things were at the symptom. Null if nothing is mapped there.
    const os::Mapping* mapping_at(Address address) const;

    debuginfo::AddressSpace space;
    stacks::StackService& stacks;
    const heap::Allocators allocators;

private:
    std::vector<os::Mapping> mappings_;
    std::map<Range, std::vector<arch::Operation>> listings_;
};

}  // namespace trapline::why
