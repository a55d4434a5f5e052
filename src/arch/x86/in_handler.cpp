#include "arch/in_handler.hpp"

namespace trapline::arch {

Address resume_address(const ucontext_t& context) noexcept {
    return static_cast<Address>(context.uc_mcontext.gregs[REG_RIP]);
}

}  // namespace trapline::arch
