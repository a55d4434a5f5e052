#include "watch/patching.hpp"

#include <fmt/format.h>

#include "arch/keys.hpp"
#include "patch/obstacles.hpp"
#include "trapline/error.hpp"
#include "watch/watch_set.hpp"

namespace trapline::watch {
namespace {

/// Can `--if` be worked out from the hit alone? That is unknown while a name is missing.
bool judges_hit_alone(const Request& request, const control::ProcessTable& processes) {
    const auto needs_more = [](const control::Process* process) {
        const auto& expressions = WatchSet::of(*process).names().at_hit;
        if (!expressions) return true;
        const expr::Needs& needs = expressions->condition->needs();
        return !needs.globals.empty() || needs.pointers || needs.thread_pointer || needs.frames;
    };
    return !request.condition || std::ranges::none_of(watched_in(processes), needs_more);
}

/// Only the stack of a write tells whether it frees a container, or is the allocator's own.
bool may_depend_on_stack(const Request& request, const control::ProcessTable& processes) {
    const Selection& selection = request.options.selection;
    if (!selection.from.empty() || !selection.not_from.empty() || request.follows_heap()) return true;
    for (const control::Process* process : watched_in(processes))
        for (std::size_t watch = 0; watch < request.specs.size(); ++watch)
            if (const expr::Place* shape = WatchSet::of(*process).names().shape(watch);
                shape == nullptr || shape->container)
                return true;
    return false;
}

}  // namespace

void check_patching(const Request& request) {
    const WatchOptions& options = request.options;
    const auto refuse = [](const std::string& what, const char* remedy) {
        throw Error(Error::Kind::usage, what, remedy);
    };
    if (options.patch_after && !options.patch) refuse("--patch-after needs --patch", "add --patch");
    if (!options.patch) return;
    if (request.target.whole_machine)
        refuse("--patch changes a process, and cannot serve the whole machine", "give a process with -p");
    if (options.budget)
        refuse("--patch sees every write, and --budget only some", "leave out one of the two");
    if (!request.target.cpus.empty() || options.exclude_user || options.raw_traps)
        refuse("--patch cannot leave out CPUs or user code, nor give raw traps", "leave out --patch");
    if (const std::string obstacle = patch::machine_obstacle(); !obstacle.empty())
        throw Error(Error::Kind::unsupported, fmt::format("--patch cannot work here: {}", obstacle),
                    "leave it out; --budget also makes a watch cheap");
}

std::string hint_at_patching(const Request& request) {
    const bool can_help = !request.options.patch && !request.options.raw_traps &&
                          !request.target.whole_machine && !request.watches_reads() &&
                          patch::machine_obstacle().empty();
    return can_help ? ", and --patch would spare the hot writers their traps" : "";
}

std::string hint_at_patching_neighbours(const Request& request) {
    const bool can_help = !request.options.patch && arch::has_keys() && patch::machine_obstacle().empty();
    return can_help ? ", or let most of them pass with --patch" : "";
}

patch::Settings patch_settings(const Request& request, const control::ProcessTable& processes) {
    using Depth = patch::Settings::Depth;
    const WatchOptions& options = request.options;
    const Selection& selection = options.selection;
    const bool delivers = !options.summary_only && !selection.last;
    patch::Settings settings{.needs_trap = options.stop_at_hit || options.registers ||
                                           !request.show.empty() || !judges_hit_alone(request, processes),
                             .changes_only = selection.changes_only,
                             .has_condition = request.condition.has_value(),
                             .after_traps = options.patch_after};

    // Thinned text shows so many lines together.
    constexpr std::size_t hits_in_a_row = 10;
    if (!request.condition && !options.max_hits && (!delivers || options.fold_repeats))
        settings.single_hits = options.summary_only ? 1 : selection.last.value_or(hits_in_a_row);

    const GroupBy by = selection.by.value_or(GroupBy::site);
    if (options.summary_only && (by == GroupBy::site || by == GroupBy::caller) &&
        !may_depend_on_stack(request, processes))
        settings.depth = by == GroupBy::caller ? Depth::caller : Depth::site;
    return settings;
}

}  // namespace trapline::watch
