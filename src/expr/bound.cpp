#include "expr/bind/binder.hpp"
#include "expr/evaluate.hpp"

namespace trapline::expr {

struct Bound::State {
    Term root;
    Needs needs;
    std::string doubt;
    Place shape;
};

Bound::Bound(const Spec& spec, debuginfo::AddressSpace& space, const Scope& scope) {
    Binder binder(spec.text, &space, scope);
    State state{.root = binder.bind_spec(spec), .needs = binder.needs(), .doubt = binder.doubt()};
    state.shape = state.root.shape;
    if (state.root.kind == Term::Kind::fixed)
        state.shape.range = {state.root.number, state.root.number + state.root.size()};
    state_ = std::make_shared<const State>(std::move(state));
}

Bound::Bound(const Expression& expression, debuginfo::AddressSpace& space, const Scope& scope) {
    Binder binder(expression.text, &space, scope);
    state_ = std::make_shared<const State>(
        State{.root = binder.bind_value(*expression.root), .needs = binder.needs(), .doubt = binder.doubt()});
}

Bound::Bound(const Expression& expression) {
    Binder binder(expression.text, nullptr, {.at_hit = true});
    state_ = std::make_shared<const State>(
        State{.root = binder.bind_value(*expression.root), .needs = binder.needs()});
}

const Needs& Bound::needs() const noexcept {
    return state_->needs;
}

const std::string& Bound::doubt() const noexcept {
    return state_->doubt;
}

const Place& Bound::shape() const noexcept {
    return state_->shape;
}

debuginfo::Storage Bound::storage(const Moment& moment) const {
    return Evaluator(moment, nullptr).locate(state_->root);
}

Located Bound::locate(const Moment& moment) const {
    const Term& root = state_->root;
    Located located;
    const auto address = Evaluator(moment, &located).locate(root).address;
    if (!address || *address + root.size() < *address) return located;
    // A pointer that holds rubbish must not lead a watch into the kernel.
    if (root.kind != Term::Kind::fixed && arch::is_kernel_address(*address + root.size())) return located;
    located.place = root.shape;
    located.place->range = {*address, *address + root.size()};
    return located;
}

Value Bound::value(const Moment& moment) const {
    return Evaluator(moment).value(state_->root).value;
}

std::optional<bool> Bound::holds(const Moment& moment) const {
    return truth_of(value(moment));
}

std::optional<std::vector<Interval>> Bound::intervals_of_new(const Place& place) const {
    return intervals_where_possible(state_->root, place);
}

arch::Precondition Bound::precondition_at(debuginfo::AddressSpace& space, Address code) const {
    return precondition_of(state_->root, space, code);
}

}  // namespace trapline::expr
