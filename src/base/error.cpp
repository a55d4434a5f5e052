#include "trapline/error.hpp"

#include <cerrno>
#include <system_error>

namespace trapline {
namespace {

Error::Kind kind_of(int error_number) {
    switch (error_number) {
    case ENOENT:
    case ESRCH:
        return Error::Kind::not_found;
    case EACCES:
    case EPERM:
        return Error::Kind::permission;
    case ENOSYS:
    case EOPNOTSUPP:
        return Error::Kind::unsupported;
    case EMFILE:
    case ENFILE:
    case ENOMEM:
    case ENOSPC:
        return Error::Kind::exhausted;
    default:
        return Error::Kind::system;
    }
}

}  // namespace

Error::Error(Kind kind, const std::string& what, std::string remedy, int error_number)
    : std::runtime_error(what), kind_(kind), remedy_(std::move(remedy)), error_number_(error_number) {}

Error Error::from_errno(int error_number, const std::string& doing, std::string remedy) {
    return {kind_of(error_number), doing + ": " + std::generic_category().message(error_number),
            std::move(remedy), error_number};
}

}  // namespace trapline
