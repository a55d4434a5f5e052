// What the user has asked for, parsed and checked as far as that needs no program.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "expr/expression.hpp"
#include "heap/allocators.hpp"
#include "resolve/settings.hpp"
#include "trapline/watcher.hpp"

namespace trapline::watch {

struct Request {
    /// Throws `Error`: of kind `usage`, or `not_found` for a target that does not exist.
    Request(Target target_given, const std::vector<std::string>& spec_texts, WatchOptions options_given);

    bool launches() const noexcept { return !target.command.empty(); }
    bool watches_reads() const noexcept { return std::ranges::any_of(specs, reads, &expr::Spec::access); }
    bool follows_heap() const noexcept { return options.heap || !pools.empty(); }
    /// Does it depend on its old value whether a hit is reported?
    bool judges_old() const {
        return options.selection.changes_only || (condition && expr::uses_old_value(*condition));
    }
    resolve::Settings resolve_settings() const;

    Target target;
    WatchOptions options;
    std::vector<expr::Spec> specs;
    std::optional<expr::Expression> condition;
    std::vector<expr::Expression> show;
    std::optional<expr::CodePlace> at;
    std::optional<expr::Expression> at_condition;
    std::optional<expr::CodePlace> until;
    std::vector<heap::Pool> pools;
    /// Does it wait for libraries and programs that come later?
    bool pending = false;
};

}  // namespace trapline::watch
