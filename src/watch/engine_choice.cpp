#include "watch/engine_choice.hpp"

#include <fmt/format.h>

#include "capture/rings/cpu_rings.hpp"
#include "debuginfo/modules/module.hpp"
#include "debuginfo/symbolize/kernel_symbols.hpp"
#include "os/permissions.hpp"
#include "stacks/python_frames.hpp"

namespace trapline::watch {
namespace {

expr::Needs needs_at_hit(const control::ProcessTable& processes) {
    expr::Needs all;
    for (const control::Process* process : watched_in(processes))
        if (WatchSet::of(*process).names().at_hit)
            add_needs(all, needs_of(*WatchSet::of(*process).names().at_hit));
    return all;
}

bool watches_kernel_memory(const control::ProcessTable& processes) {
    for (const control::Process* process : watched_in(processes))
        for (const auto& spec : WatchSet::of(*process).names().specs)
            if (spec && is_fixed(*spec) && arch::is_kernel_address(spec->shape().range.begin)) return true;
    return false;
}

/// Why `kind` cannot serve; empty if it can.
std::string_view shortcoming(Engine kind, const Request& request, const control::ProcessTable& processes) {
    if (kind == Engine::ptrace) {
        if (request.target.whole_machine) return "it traces only processes";
        return request.options.exclude_user || watches_kernel_memory(processes)
                   ? "it does not see the kernel's accesses"
                   : "";
    }
    if (request.options.stop_at_hit) return "it never stops the program, as --stop needs";
    const expr::Needs needs = needs_at_hit(processes);
    if (needs.pointers) return "it cannot follow pointers at the moment of a hit, as --if or --show needs";
    if (needs.thread_pointer)
        return "it cannot read thread-local variables at a hit, as --if or --show needs";
    const auto lacks_names = [](const control::Process* process) {
        return !WatchSet::of(*process).names().at_hit;
    };
    if (request.pending &&
        (!needs.globals.empty() || std::ranges::any_of(watched_in(processes), lacks_names)))
        return "it cannot read the variables of libraries and programs that come later, as --if or --show "
               "needs";
    if (kind == Engine::perf && !needs.globals.empty())
        return "it cannot read variables at the moment of a hit, as --if or --show needs";
    return {};
}

std::optional<capture::Filter> filter_for(const Request& request, control::Process& process,
                                          WatchedRange& watched) {
    const expr::Place& place = watched.place;
    const auto& condition = WatchSet::of(process).names().at_hit->condition;
    if (watched.access == Access::execute && condition) {
        capture::Filter filter{
            .slot = place.range.begin,
            .precondition = precondition_for(request, *condition, process.space, place.range.begin)};
        return std::ranges::none_of(filter.precondition, &arch::OperandTest::is_for_kernel)
                   ? std::nullopt
                   : std::optional(filter);
    }
    if (watched.access != Access::write || watched.slots.size() != 1 || !expr::is_scalar(place) ||
        watched.is_in_kernel())
        return {};
    const auto bits = static_cast<unsigned>(place.bit_size != 0 ? place.bit_size : place.range.size() * 8);
    capture::Filter filter{
        .slot = place.range.begin,
        .shift = static_cast<unsigned>(place.range.begin % arch::slot_width * 8) + place.bit_offset,
        .mask = ~std::uint64_t{0} >> (64 - bits),
        .changes_only = request.options.selection.changes_only};
    const auto intervals = condition ? condition->intervals_of_new(place) : std::nullopt;
    if (intervals && intervals->size() <= capture::Filter::max_intervals) filter.intervals = *intervals;
    if (!filter.changes_only && filter.intervals.empty()) return {};
    watched.filtered = !filter.intervals.empty();
    return filter;
}

}  // namespace

bool runs_python(const control::ProcessTable& processes) {
    for (control::Process* process : processes.all())
        for (const debuginfo::LoadedModule& loaded : process->space.modules())
            if (stacks::is_python_file(loaded.module->path())) return true;
    return false;
}

void check_reach(const Request& request, const control::ProcessTable& processes, run::RunLog& log) {
    if (watches_kernel_memory(processes)) {
        if (request.options.exclude_kernel)
            throw Error(Error::Kind::usage, "only the kernel can touch a kernel address",
                        "leave out --exclude-kernel");
        os::check_may_watch_kernel();
        if (const auto obstacle = debuginfo::KernelSymbols().obstacle())
            log.warn("kernel-symbols", fmt::format("the kernel's frames will have no names: {}; {}",
                                                   obstacle->what(), obstacle->remedy()));
    }
    if (request.target.whole_machine)
        const os::PerfEvent trial(capture::dummy_attributes(), {{}, os::online_cpus().front()});
}

std::vector<Engine> suitable_engines(const Request& request, const control::ProcessTable& processes) {
    const Engine asked = request.options.engine;
    // Stopping at a hit is better than not knowing its values. A raw trap has none.
    std::vector<Engine> suitable{Engine::bpf, Engine::ptrace, Engine::perf};
    if (request.options.raw_traps)
        std::swap(suitable[1], suitable[2]);
    else if (runs_python(processes))
        std::swap(suitable[0], suitable[1]);
    std::erase_if(suitable, [&](Engine kind) { return !shortcoming(kind, request, processes).empty(); });
    // Only a stopped program shows the text behind a pointer, or the elements of a container.
    if (needs_at_hit(processes).pointers_for_text)
        std::stable_partition(suitable.begin(), suitable.end(),
                              [](Engine kind) { return kind == Engine::ptrace; });
    if (asked == Engine::automatic && !suitable.empty()) return suitable;
    if (std::ranges::count(suitable, asked) != 0) return {asked};
    const Engine refused = asked == Engine::automatic ? Engine::bpf : asked;
    throw Error(Error::Kind::usage,
                fmt::format("the {} engine cannot do this: {}", to_string(refused),
                            shortcoming(refused, request, processes)),
                suitable.empty()
                    ? "no other engine can either"
                    : fmt::format("leave out --engine, or use --engine {}", to_string(suitable.front())));
}

std::vector<Engine> engines_for_flood(const Request& request, const control::ProcessTable& processes) {
    const WatchOptions& options = request.options;
    // A budget bounds the cost by itself.
    if (options.engine != Engine::automatic || options.budget) return {};
    const Selection& selection = options.selection;
    const bool goes_by_stack =
        !selection.from.empty() || !selection.not_from.empty() || selection.by == GroupBy::function;
    if (goes_by_stack && runs_python(processes)) return {};
    const bool needs_values = request.condition || selection.changes_only || selection.last;
    std::vector<Engine> kinds{Engine::bpf};
    if (!needs_values) kinds.push_back(Engine::perf);
    std::erase_if(kinds, [&](Engine kind) { return !shortcoming(kind, request, processes).empty(); });
    return kinds;
}

std::unique_ptr<capture::Engine> open_engine(Engine kind, const Request& request,
                                             control::Controller& controller, capture::EventSink& sink) {
    const capture::Settings settings{.user = !request.options.exclude_user,
                                     .kernel = !request.options.exclude_kernel,
                                     .cpus = request.target.cpus,
                                     .ring_size = request.options.ring_size};
    auto engine = kind == Engine::bpf    ? capture::open_bpf(settings, sink)
                  : kind == Engine::perf ? capture::open_perf(settings, sink)
                                         : capture::open_ptrace(settings, sink, controller);
    const std::vector<Range> globals = needs_at_hit(controller.processes()).globals;
    if (!globals.empty() && !engine->set_extra_ranges(globals))
        throw Error(Error::Kind::unsupported,
                    fmt::format("--if and --show read more memory than the {} engine copies at a hit",
                                to_string(kind)),
                    "read less, or use --engine ptrace");
    return engine;
}

void filter_in_engine(const Request& request, control::Process& process, capture::Engine& engine) {
    capture::TrapFilter* trap_filter = engine.trap_filter();
    if (trap_filter == nullptr || request.options.budget || request.options.raw_traps) return;
    const auto ranges = WatchSet::of(process).plan().ranges().in_registers();
    std::vector<capture::Filter> filters;
    for (const auto& watched : ranges) {
        const auto shares_word = [&](const auto& other) {
            return other != watched &&
                   other->place.range.overlaps(arch::word_around(watched->place.range.begin));
        };
        if (std::ranges::any_of(ranges, shares_word)) continue;
        if (auto filter = filter_for(request, process, *watched)) filters.push_back(std::move(*filter));
    }
    if (!filters.empty()) trap_filter->set(filters);
}

Error combine_refusals(const std::vector<Engine>& tried, const std::vector<Error>& errors) {
    const Error& last = errors.back();
    const auto says_the_same = [&](const Error& error) {
        return std::string_view(error.what()) == last.what();
    };
    if (std::ranges::all_of(errors, says_the_same)) return last;
    std::string causes;
    std::string remedies;
    for (std::size_t i = 0; i < errors.size(); ++i) {
        causes += fmt::format("{}{}: {}", i == 0 ? "" : "; ", to_string(tried[i]), errors[i].what());
        if (!errors[i].remedy().empty())
            remedies += fmt::format("{}for {}, {}", remedies.empty() ? "" : "; ", to_string(tried[i]),
                                    errors[i].remedy());
    }
    return {last.kind(), "no engine works here. " + causes, remedies, last.error_number()};
}

}  // namespace trapline::watch
