#include "watch/names.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "debuginfo/modules/module.hpp"

namespace trapline::watch {
namespace {

Names::Arrival look_up_arrival(const Request& request, debuginfo::AddressSpace& space,
                               const expr::CodePoint& point) {
    const expr::Scope scope{.at = point, .returned = request.at->on_return};
    Names::Arrival arrival{point};
    for (const expr::Spec& spec : request.specs) arrival.specs.emplace_back(spec, space, scope);
    if (request.at_condition) arrival.condition.emplace(*request.at_condition, space, scope);
    return arrival;
}

/// If it fails at each of the `later_points` too, throws the first error.
Names::Arrival look_up_earliest_arrival(const Request& request, debuginfo::AddressSpace& space,
                                        const expr::CodePoint& point) {
    try {
        return look_up_arrival(request, space, point);
    } catch (const Error& error) {
        if (error.kind() != Error::Kind::usage) throw;
        for (const expr::CodePoint& later : expr::later_points(space, point)) {
            try {
                return look_up_arrival(request, space, later);
            } catch (const Error&) {
                continue;
            }
        }
        throw;
    }
}

/// An optimiser can keep a variable in one copy of some code, and drop it in another.
void look_up_arrivals(const Request& request, debuginfo::AddressSpace& space, Names& names) {
    const std::vector<expr::CodePoint> points = expr::find_code(
        space, request.at->where, request.at->on_return ? expr::Calls::real : expr::Calls::inlined_too);
    std::vector<Error> errors;
    for (const expr::CodePoint& point : points) {
        try {
            names.arrivals.push_back(look_up_earliest_arrival(request, space, point));
        } catch (const Error& error) {
            errors.push_back(error);
        }
    }
    if (errors.empty()) return;
    if (names.arrivals.empty()) throw Error(errors.front());
    names.left_out = fmt::format("--at leaves out {} of the {} copies of {}: {}", errors.size(),
                                 points.size(), printable(request.options.at), errors.front().what());
}

/// The type of `old` and `new`, if all watches are on scalars of the same one.
std::shared_ptr<const debuginfo::Type> type_of_hits(const Names& names) {
    const expr::Place* first = names.shape(0);
    for (std::size_t watch = 0; watch < names.specs.size(); ++watch) {
        const expr::Place* shape = names.shape(watch);
        if (shape == nullptr || !expr::is_scalar(*shape) || type_name(*shape) != type_name(*first)) return {};
    }
    return first->type;
}

resolve::HitExpressions look_up_hit_expressions(const Request& request, debuginfo::AddressSpace& space,
                                                const Names& names) {
    expr::Scope scope{.at_hit = true, .hit_type = type_of_hits(names), .pending = request.options.pending};
    const auto see = [&](const expr::Bound& spec) {
        scope.beside.insert(scope.beside.end(), spec.frames_seen().begin(), spec.frames_seen().end());
    };
    for (const auto& spec : names.specs)
        if (spec) see(*spec);
    for (const Names::Arrival& arrival : names.arrivals) see(arrival.specs.front());
    resolve::HitExpressions found;
    if (request.condition) found.condition.emplace(*request.condition, space, scope);
    scope.with_text = true;
    for (const expr::Expression& expression : request.show) found.show.emplace_back(expression, space, scope);
    return found;
}

}  // namespace

bool is_fixed(const expr::Bound& spec) noexcept {
    const expr::Needs& needs = spec.needs();
    return needs.globals.empty() && !needs.pointers && !needs.thread_pointer && !needs.frames &&
           needs.lives_in.empty();
}

Address anchor_of(const expr::Bound& spec) noexcept {
    const expr::Needs& needs = spec.needs();
    if (!needs.lives_in.empty()) return needs.lives_in.front().entry;
    return needs.globals.empty() ? spec.shape().range.begin : needs.globals.front().begin;
}

arch::Precondition precondition_for(const Request& request, const expr::Bound& condition,
                                    debuginfo::AddressSpace& space, Address code) {
    arch::Precondition tests = condition.precondition_at(space, code);
    // A load for a test would count as a hit.
    if (request.watches_reads())
        std::erase_if(tests, [](const arch::OperandTest& test) {
            return test.any_operand([](const arch::Operand& operand) { return !operand.loads.empty(); });
        });
    return tests;
}

void add_needs(expr::Needs& all, const expr::Needs& more) {
    for (const Range global : more.globals)
        if (std::ranges::count(all.globals, global) == 0) all.globals.push_back(global);
    all.pointers |= more.pointers;
    all.thread_pointer |= more.thread_pointer;
    all.frames |= more.frames;
    all.pointers_for_text |= more.pointers_for_text;
}

expr::Needs needs_of(const resolve::HitExpressions& expressions) {
    expr::Needs all;
    if (expressions.condition) add_needs(all, expressions.condition->needs());
    for (const expr::Bound& expression : expressions.show) add_needs(all, expression.needs());
    return all;
}

std::vector<Error> Names::look_up(const Request& request, debuginfo::AddressSpace& space) {
    std::vector<Error> errors;
    const auto attempt = [&](bool missing, const auto& find) {
        try {
            if (missing) find();
        } catch (const Error& error) {
            errors.push_back(error);
        }
    };
    specs.resize(request.specs.size());
    const expr::Scope global{.pending = request.options.pending, .every_entry = true};
    for (std::size_t i = 0; i < specs.size(); ++i)
        attempt(!request.at && !specs[i], [&] { specs[i].emplace(request.specs[i], space, global); });
    attempt(request.at && arrivals.empty(), [&] { look_up_arrivals(request, space, *this); });
    attempt(request.until && releases.empty(),
            [&] { releases = expr::find_code(space, request.until->where); });
    attempt(!at_hit, [&] { at_hit = look_up_hit_expressions(request, space, *this); });
    return errors;
}

bool Names::look_up_in_program(const Request& request, debuginfo::AddressSpace& space) {
    const auto modules = space.modules();
    if (modules.empty() || !control::Loader::find(space)) {
        look_up(request, space);
        return true;
    }
    // With `ld.so PROGRAM`, the program itself has yet to be loaded.
    if (!is_dynamic_linker(*modules.front().module) && look_up(request, space).empty() &&
        lies_within(request, modules.front().range))
        return true;
    *this = {};
    return false;
}

bool Names::is_complete(const Request& request) const {
    const auto is_found = [](const std::optional<expr::Bound>& spec) { return spec.has_value(); };
    return (request.at ? !arrivals.empty() : std::ranges::all_of(specs, is_found)) &&
           (!request.until || !releases.empty()) && at_hit;
}

std::vector<Address> Names::anchors() const {
    std::vector<Address> found;
    for (const auto& spec : specs)
        if (spec) found.push_back(anchor_of(*spec));
    for (const Arrival& arrival : arrivals) found.push_back(arrival.point.entry);
    for (const expr::CodePoint& point : releases) found.push_back(point.entry);
    if (at_hit)
        for (const Range global : needs_of(*at_hit).globals) found.push_back(global.begin);
    return found;
}

std::vector<std::string> Names::ambiguities() const {
    std::vector<std::string> found;
    const auto add = [&](const std::optional<expr::Bound>& each) {
        if (each && !each->doubt().empty()) found.push_back(each->doubt());
    };
    std::ranges::for_each(specs, add);
    for (const Arrival& arrival : arrivals) {
        std::ranges::for_each(arrival.specs, add);
        add(arrival.condition);
    }
    if (at_hit) {
        add(at_hit->condition);
        std::ranges::for_each(at_hit->show, add);
    }
    return found;
}

bool Names::lies_within(const Request& request, Range range) const {
    const auto reads_within = [&](const expr::Needs& needs) {
        return !needs.thread_pointer &&
               std::ranges::all_of(needs.globals, [&](Range global) { return range.contains(global); });
    };
    for (std::size_t i = 0; i < specs.size(); ++i) {
        if (!specs[i] || expr::plain_address(request.specs[i].what)) continue;
        if (!reads_within(specs[i]->needs()) || !range.contains(anchor_of(*specs[i]))) return false;
    }
    const auto holds_point = [&](const expr::CodePoint& point) { return range.contains(point.entry); };
    return std::ranges::all_of(releases, holds_point) &&
           std::ranges::all_of(arrivals, holds_point, &Arrival::point) && at_hit &&
           reads_within(needs_of(*at_hit));
}

const expr::Place* Names::shape(std::size_t watch) const noexcept {
    if (!arrivals.empty()) return &arrivals.front().specs[watch].shape();
    return watch < specs.size() && specs[watch] ? &specs[watch]->shape() : nullptr;
}

}  // namespace trapline::watch
