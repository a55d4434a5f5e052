#include "control/hook_owner.hpp"

#include "control/controller.hpp"

namespace trapline::control {

HookOwner::HookOwner(Controller& controller, arch::Hook::Owner name) noexcept
    : registered_(controller.hook_owners_[static_cast<std::size_t>(name)]) {
    registered_ = this;
}

}  // namespace trapline::control
