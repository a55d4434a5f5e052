// An expression with its names looked up, and its evaluation.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/variables/location.hpp"
#include "expr/arithmetic.hpp"
#include "expr/evaluate.hpp"
#include "expr/languages/container.hpp"

namespace trapline::expr {

/// The most bytes that one value may have.
constexpr std::uint64_t max_value_size = 65536;

/// A node of a bound expression: an object (an lvalue, in C's terms) or a value.
struct Term {
    enum class Kind : std::uint8_t {
        fixed,         ///< The object at the address `number`.
        found,         ///< The object that `find` finds: a variable of a frame or of a thread.
        pointee,       ///< The object that the value `operands[0]` points to.
        part,          ///< `number` bytes into the object `operands[0]`.
        element,       ///< Element `operands[1]` of the array `operands[0]`, if under `operands[2]`, if any.
        virtual_base,  ///< The base of the object `operands[0]` that `base_location` finds.
        held,      ///< `number` bytes into what `search` finds in the container `operands[0]`, by the others.
        constant,  ///< `constant`. This and the rest are values.
        load,      ///< What the object `operands[0]` holds.
        address,   ///< The address of the object `operands[0]`.
        text,   ///< Up to `number` characters: of the object `operands[0]`, or at that pointer up to a NUL.
        range,  ///< As a subscript, from `operands[0]` to `operands[1]`. An end left out is an unknown
                ///< constant.
        variant_name,    ///< That of the variant which the value `operands[0]`, of `shape.type`, holds.
        register_value,  ///< The register `word`, which is `number` bits wide.
        returned,        ///< `$return`
        hit_field,       ///< `field`
        shown,           ///< What the hit recorded for the expression `word`; or else `operands[0]`, if any.
        unary,
        binary,
        conditional,
        conversion,  ///< `operands[0]` as `shape.type`.
    };

    enum class Field : std::uint8_t { old_value, new_value, pid, tid, cpu };

    /// Which kind of memory an object is in. `image` is a module's own data.
    enum class Home : std::uint8_t { image, stack, elsewhere };

    /// If the object does not exist yet, adds to `awaited` the words that will change when it does.
    using Finder = std::function<debuginfo::Storage(const Moment&, std::vector<Range>& awaited)>;

    Kind kind = Kind::constant;
    Place shape;  ///< At address 0. A value has a type here only if that is known before it is computed.
    std::vector<Term> operands;
    std::uint64_t number = 0;
    Datum constant;
    Operator op = Operator::add;
    Field field = Field::new_value;
    Home home = Home::elsewhere;
    std::string word;
    Finder find;
    Search search;
    bool varies = false;  ///< The object is an array whose length `search` finds.
    /// Of a variable that the compiler has split, the parts that are in memory, at their addresses there.
    std::vector<debuginfo::StaticPiece> pieces;
    Dwarf_Attribute base_location{};
    /// Why an object has no address, or no value, where that is known in advance.
    std::string no_address;
    std::string no_value;
    debuginfo::Module* module = nullptr;  ///< The module of a symbol, for the advice given if it has no type.
    /// The object is the last member of a struct behind a pointer. If it is an array of one element, the
    /// allocation decides its length.
    bool is_tail = false;
    bool is_module = false;  ///< The object is a whole module, for an offset to be added to.

    bool is_object() const noexcept { return kind < Kind::constant; }
    std::uint64_t size() const noexcept { return shape.range.size(); }
    bool has_type(debuginfo::Type::Kind wanted) const noexcept {
        return shape.type && shape.type->kind == wanted;
    }
};

/// Is the term `old` or `new`?
inline bool is_hit_value(const Term& term) noexcept {
    return term.kind == Term::Kind::hit_field && term.field <= Term::Field::new_value;
}

/// Evaluates terms against one `Moment`.
class Evaluator {
public:
    /// With a `trail`, records in it the pointers that it follows.
    explicit Evaluator(const Moment& moment, Located* trail = nullptr) : moment_(moment), trail_(trail) {}

    debuginfo::Storage locate(const Term& object);
    /// The same, with the type that it has now if that `varies`.
    Found find(const Term& object);
    Datum value(const Term& term);

private:
    debuginfo::Storage locate_element(const Term& element);
    Datum load(const Term& object);
    Datum text_at(const Term& term);
    Datum register_value(const Term& term) const;
    Datum hit_field(Term::Field field) const;
    Datum binary(const Term& term);

    const Moment& moment_;
    Located* trail_;
};

/// The binary `term` on the values of its operands.
Datum combine(const Term& term, const Datum& left, const Datum& right);

using IsInput = std::function<bool(const Term&)>;

/// The patterns of an integer of `bits` bits outside which `condition` is false, whatever else it reads.
/// Nothing if there is no such limit.
std::optional<std::vector<Interval>> intervals_where_possible(const Term& condition, const IsInput& is_input,
                                                              const debuginfo::Type& type, unsigned bits);

/// See `Bound::precondition_at`.
arch::Precondition precondition_of(const Term& condition, debuginfo::AddressSpace& space, Address code);

/// See `Bound::intervals_of_new`.
std::optional<std::vector<Interval>> intervals_where_possible(const Term& condition, const Place& place);

}  // namespace trapline::expr
