#include "expr/bind/binder.hpp"
#include "expr/evaluate.hpp"
#include "expr/text.hpp"

namespace trapline::expr {
namespace {

/// Calls `bind` with the tree in Fortran's syntax, if there is one and its names turn out to be Fortran's.
/// Else with that in C's. `new .gt. old` has no such name, but makes sense only as Fortran.
template <typename Bind>
auto in_its_syntax(const Expression& expression, const std::string& text, debuginfo::AddressSpace& space,
                   const Scope& scope, const Bind& bind) {
    Binder c_binder(text, &space, scope);
    decltype(bind(c_binder, *expression.root)) as_fortran;
    if (expression.root->in_fortran) {
        Binder binder(text, &space, scope);
        try {
            as_fortran = bind(binder, *expression.root->in_fortran);
            if (binder.has_met_fortran()) return as_fortran;
        } catch (const Error&) {
            if (binder.has_met_fortran()) throw;
        }
    }
    try {
        return bind(c_binder, *expression.root);
    } catch (const Error&) {
        if (!as_fortran || text.find_first_of("'%") != std::string::npos) throw;
        return as_fortran;
    }
}

}  // namespace

struct Bound::State {
    State(Term term, Binder& binder, const Scope& scope)
        : root(std::move(term)),
          shown(scope.with_text ? binder.prepare_text(root) : Binder::Shown()),
          needs(binder.needs()),
          doubt(binder.doubt()),
          frames_seen(binder.frames_seen(root)),
          shape(root.shape) {
        if (root.kind == Term::Kind::fixed) shape.range = {root.number, root.number + root.size()};
    }

    Term root;
    Binder::Shown shown;
    Needs needs;
    std::string doubt;
    std::vector<CodePoint> frames_seen;
    Place shape;
};

Bound::Bound(const Spec& spec, debuginfo::AddressSpace& space, const Scope& scope)
    : state_(in_its_syntax(spec.what, spec.text, space, scope, [&](Binder& binder, const Node& what) {
          return std::make_shared<const State>(binder.bind_spec(spec, what), binder, scope);
      })) {}

Bound::Bound(const Expression& expression, debuginfo::AddressSpace& space, const Scope& scope)
    : state_(in_its_syntax(expression, expression.text, space, scope, [&](Binder& binder, const Node& root) {
          return std::make_shared<const State>(binder.bind_value(root), binder, scope);
      })) {}

Bound::Bound(const Expression& expression) {
    const Scope scope{.at_hit = true};
    Binder binder(expression.text, nullptr, scope);
    state_ = std::make_shared<const State>(binder.bind_value(*expression.root), binder, scope);
}

const std::vector<CodePoint>& Bound::frames_seen() const noexcept {
    return state_->frames_seen;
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
    const Term& root = state_->root;
    return Evaluator(moment, nullptr).locate(root.kind == Term::Kind::load ? root.operands.front() : root);
}

Located Bound::locate(const Moment& moment) const {
    const Term& root = state_->root;
    Located located;
    const Found found = Evaluator(moment, &located).find(root);
    const auto address = found.storage.address;
    const std::uint64_t size = found.type ? found.type->size : root.size();
    if (!address || *address + size <= *address) return located;
    // A pointer that holds rubbish must not lead a watch into the kernel.
    if (root.kind != Term::Kind::fixed && arch::is_kernel_address(*address + size)) return located;
    located.place = root.shape;
    located.place->range = {*address, *address + size};
    if (found.type) located.place->type = found.type;
    return located;
}

std::string Bound::text(const Moment& moment) const {
    const Term& root = state_->root;
    if (is_hit_value(root) && moment.hit != nullptr)
        return root.field == Term::Field::old_value ? moment.hit->old_text : moment.hit->new_text;
    Evaluator evaluator(moment);
    if (state_->shown.is_c_string) return with_its_text(evaluator.value(root).value, moment.memory);
    if (root.kind == Term::Kind::text) {
        const Value value = evaluator.value(root).value;
        const auto* text = std::get_if<std::string>(&value);
        return text != nullptr && text->size() > longest_text ? quoted_text(*text) : "";
    }
    const Term& object = root.kind == Term::Kind::load ? root.operands[0] : root;
    if (!object.is_object() || !state_->shown.containers) return {};
    const Found found = evaluator.find(object);
    return text_of(found.type ? Place{{0, found.type->size}, {}, found.type} : object.shape, found.storage,
                   moment.memory, state_->shown.containers.get());
}

std::string Bound::contents(const Place& part, Memory& memory) const {
    const Containers* containers = state_->shown.containers.get();
    const Container* container = containers != nullptr ? containers->known(part.type) : nullptr;
    if (container == nullptr || (!container->entries && part.type->variants.empty())) return {};
    return text_of(part, {.address = part.range.begin}, memory, containers);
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
