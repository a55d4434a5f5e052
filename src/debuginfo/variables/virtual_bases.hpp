// Where the virtual bases of a whole object are, known before the object is constructed.
#pragma once

#include "debuginfo/modules/module.hpp"
#include "debuginfo/types/type.hpp"

namespace trapline::debuginfo {

/// `type` for a variable, which is no base of anything, with a member that `is_placed_base` for each virtual
/// base that the class's virtual table in `module` gives the offset of.
TypePtr with_virtual_bases_placed(Module& module, const TypePtr& type);

}  // namespace trapline::debuginfo
