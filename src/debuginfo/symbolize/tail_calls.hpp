// Recovering the functions between two frames that left the stack by a tail call.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "arch/calls.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "debuginfo/symbolize/function_names.hpp"

namespace trapline::debuginfo {

struct TailCall {
    Address address = 0;      ///< Of the function's jump; of its start unless `jump_known`.
    bool jump_known = false;  ///< False if several of its jumps could have been the one.
};

struct CallPath {
    std::vector<TailCall> tail_calls;  ///< Outermost first.
    /// The name by which the inner function was called, if that was through the PLT.
    std::string called_as;
};

/// Remembers the calls and jumps of each function. An interpreter's loop is long, and calls from many places.
class FunctionTransfers {
public:
    /// In the order of their addresses. The reference lasts until `trim`.
    const std::vector<arch::Transfer>& in(Module& module, Range function);
    /// Starts again if it has grown large.
    void trim() noexcept;

private:
    std::map<std::tuple<const Module*, Address, Address>, std::vector<arch::Transfer>> functions_;
    std::size_t size_ = 0;
};

/// How the call that returns to `return_address` came to the function at `pc`, as far as the code proves it.
CallPath call_path(AddressSpace& space, FunctionNames& names, FunctionTransfers& transfers,
                   Address return_address, Address pc);

}  // namespace trapline::debuginfo
