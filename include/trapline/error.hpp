// The one exception that the library throws.
#pragma once

#include <stdexcept>
#include <string>

namespace trapline {

/// What was being done and why it failed (`what()`), the errno, and the smallest remedy.
class Error : public std::runtime_error {
public:
    enum class Kind {
        usage,        ///< The request is malformed or contradicts itself.
        not_found,    ///< A name, process or file does not exist.
        permission,   ///< The kernel or a sandbox refused.
        unsupported,  ///< This machine, kernel or engine cannot do it.
        exhausted,    ///< Too few debug registers, descriptors or locked pages.
        exec,         ///< The command could not be run; `error_number()` says why.
        system,       ///< Any other failure.
    };

    Error(Kind kind, const std::string& what, std::string remedy = {}, int error_number = 0);

    /// "`doing`: No such process", with the kind that fits `error_number`.
    static Error from_errno(int error_number, const std::string& doing, std::string remedy = {});

    Kind kind() const noexcept { return kind_; }
    /// The errno, or 0 if no system call failed.
    int error_number() const noexcept { return error_number_; }
    /// What the user can do about it; may be empty.
    const std::string& remedy() const noexcept { return remedy_; }

private:
    Kind kind_;
    std::string remedy_;
    int error_number_;
};

}  // namespace trapline
