#include "watch/names.hpp"

namespace trapline::watch {
namespace {

std::vector<Names::Arrival> look_up_arrivals(const Request& request, debuginfo::AddressSpace& space) {
    std::vector<Names::Arrival> arrivals;
    for (const expr::CodePoint& point : expr::find_code(space, request.at->where)) {
        const expr::Scope scope{.at = point, .returned = request.at->on_return};
        Names::Arrival arrival{point};
        for (const expr::Spec& spec : request.specs) arrival.specs.emplace_back(spec, space, scope);
        if (request.at_condition) arrival.condition.emplace(*request.at_condition, space, scope);
        arrivals.push_back(std::move(arrival));
    }
    return arrivals;
}

Names::HitExpressions look_up_hit_expressions(const Request& request, debuginfo::AddressSpace& space) {
    const expr::Scope scope{.at_hit = true};
    Names::HitExpressions found;
    if (request.condition) found.condition.emplace(*request.condition, space, scope);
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

expr::Needs Names::HitExpressions::needs() const {
    expr::Needs all;
    const auto add = [&](const expr::Bound& expression) {
        const expr::Needs& needs = expression.needs();
        all.globals.insert(all.globals.end(), needs.globals.begin(), needs.globals.end());
        all.pointers |= needs.pointers;
        all.thread_pointer |= needs.thread_pointer;
        all.frames |= needs.frames;
    };
    if (condition) add(*condition);
    std::ranges::for_each(show, add);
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
    for (std::size_t i = 0; i < specs.size(); ++i)
        attempt(!request.at && !specs[i], [&] { specs[i].emplace(request.specs[i], space); });
    attempt(request.at && arrivals.empty(), [&] { arrivals = look_up_arrivals(request, space); });
    attempt(request.until && releases.empty(),
            [&] { releases = expr::find_code(space, request.until->where); });
    attempt(!at_hit, [&] { at_hit = look_up_hit_expressions(request, space); });
    return errors;
}

bool Names::lies_within(Range range) const {
    const auto reads_within = [&](const expr::Needs& needs) {
        return !needs.thread_pointer &&
               std::ranges::all_of(needs.globals, [&](Range global) { return range.contains(global); });
    };
    const auto holds_spec = [&](const std::optional<expr::Bound>& spec) {
        return !spec || (reads_within(spec->needs()) && range.contains(anchor_of(*spec)));
    };
    const auto holds_point = [&](const expr::CodePoint& point) { return range.contains(point.entry); };
    return std::ranges::all_of(specs, holds_spec) && std::ranges::all_of(releases, holds_point) &&
           std::ranges::all_of(arrivals, holds_point, &Arrival::point) && at_hit &&
           reads_within(at_hit->needs());
}

const expr::Place* Names::shape(std::size_t watch) const noexcept {
    if (!arrivals.empty()) return &arrivals.front().specs[watch].shape();
    return watch < specs.size() && specs[watch] ? &specs[watch]->shape() : nullptr;
}

}  // namespace trapline::watch
