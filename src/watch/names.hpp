// What the names of a request mean in one program.
#pragma once

#include <optional>
#include <vector>

#include "control/loader.hpp"
#include "expr/evaluate.hpp"
#include "resolve/process_view.hpp"
#include "trapline/error.hpp"
#include "watch/request.hpp"

namespace trapline::watch {

/// Does it name the same bytes for as long as its module is loaded, in every thread?
bool is_fixed(const expr::Bound& spec) noexcept;

void add_needs(expr::Needs& all, const expr::Needs& more);
expr::Needs needs_of(const resolve::HitExpressions& expressions);

struct Names {
    /// One place at which `--at` stops, with what is evaluated there.
    struct Arrival {
        expr::CodePoint point;
        std::vector<expr::Bound> specs;
        std::optional<expr::Bound> condition;
    };

    /// Looks up whatever is still missing. Returns an error for each part that remains so.
    std::vector<Error> look_up(const Request& request, debuginfo::AddressSpace& space);

    /// For a program that stands at its first instruction: looks them up if they are all in the program
    /// itself, or it has no libraries. Otherwise it returns false, and they must wait for the libraries.
    bool look_up_in_program(const Request& request, debuginfo::AddressSpace& space);

    /// Is all of it in `range`, and known before the dynamic linker has run?
    bool lies_within(const Request& request, Range range) const;

    bool looked_up() const noexcept { return !specs.empty(); }
    bool is_complete(const Request& request) const;
    /// An address in the module of each name that has been found, or 0.
    std::vector<Address> anchors() const;
    /// Those of all the expressions.
    std::vector<std::string> ambiguities() const;

    /// The watch's type, path and size; null while it is missing.
    const expr::Place* shape(std::size_t watch) const noexcept;

    std::vector<std::optional<expr::Bound>> specs;  ///< One for each watch; all missing with `--at`.
    std::vector<Arrival> arrivals;
    std::string left_out;                   ///< Why some places of `--at` have no arrival; empty if all have.
    std::vector<expr::CodePoint> releases;  ///< Of `--until`.
    std::optional<resolve::HitExpressions> at_hit;
    std::optional<control::Loader> loader;  ///< While libraries that matter may yet come or go.
};

/// What the kernel or a trampoline may test of `condition`, for a thread that is about to run the instruction
/// at `code`.
arch::Precondition precondition_for(const Request& request, const expr::Bound& condition,
                                    debuginfo::AddressSpace& space, Address code);

/// An address in the module that `spec` was found in; 0 if it has none, as a thread-local variable.
Address anchor_of(const expr::Bound& spec) noexcept;

}  // namespace trapline::watch
