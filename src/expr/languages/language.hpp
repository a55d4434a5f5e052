// What differs between the languages of programs: how parts and values are written, and what the types of
// their libraries hold. A type is in the language of the DWARF unit that describes it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "debuginfo/types/type_reader.hpp"
#include "expr/languages/container.hpp"
#include "trapline/stack.hpp"

namespace trapline::expr {

/// How the value of a record or a list is written.
struct Notation {
    std::string open = "{";
    std::string_view close = "}";
    std::string_view after_name = " = ";  ///< Empty if members are written without their names.
    /// If not empty, the one member worth showing, at any depth, of a record whose others are a library's
    /// affair.
    std::string_view only_member = {};
};

class Containers;

/// Where a language does not say otherwise, it is like C.
class Language {
public:
    /// `type` may be null.
    static const Language& of(const debuginfo::Type* type);

    Language() = default;
    Language(const Language&) = delete;
    Language& operator=(const Language&) = delete;
    virtual ~Language() = default;

    /// Nothing if its members are all that there is to `type`.
    virtual std::optional<Container> container(const debuginfo::TypePtr& type, Containers& others) const = 0;

    /// The same for a container whose own bytes say all that it holds. This needs no debug information.
    virtual std::optional<Container> closed_container(const debuginfo::TypePtr& /*type*/) const { return {}; }

    /// Is `stack` that of a `container` which frees its elements' memory, or is being destroyed?
    virtual bool frees(const debuginfo::Type& /*container*/, const Stack& /*stack*/) const { return false; }

    /// Does `pointer[1]` mean an element of `target`, rather than the next one after it?
    virtual bool indexes_through(const debuginfo::Type& /*pointer*/,
                                 const debuginfo::Type& /*target*/) const {
        return false;
    }

    /// Is the result of that method, such as Rust's `as_ref`, in the same memory as what `receiver` names?
    /// The method `*` is the operator.
    virtual bool gives_its_receiver(std::string_view /*method*/, std::string_view /*receiver*/) const {
        return false;
    }

    /// Is an element written `a(i,j)`, rather than `a[i]`?
    virtual bool subscripts_in_parentheses() const { return false; }

    /// A member's name in the debug information, from the name that was typed.
    virtual std::string member_name(std::string_view typed) const { return std::string(typed); }

    /// A literal as it would be stored in the character array `type`, to be compared with that.
    virtual std::string stored_text(std::string literal, const debuginfo::Type& /*type*/) const {
        return literal;
    }

    /// These extend `path` to a SPEC for that part. `count` elements of `array` start at the index `first`.
    virtual void add_member(std::string& path, std::string_view member) const;
    virtual void add_elements(std::string& path, const debuginfo::Type& array, std::int64_t first,
                              std::uint64_t count) const;

    virtual Notation record_notation(const debuginfo::Type& /*record*/) const { return {}; }
    virtual Notation list_notation() const { return {}; }
};

const Language& cpp_language();
const Language& fortran_language();
const Language& go_language();
const Language& rust_language();

/// The containers among the types that one expression meets.
class Containers {
public:
    /// Only `of` and `add_all_in` use `types`.
    explicit Containers(debuginfo::TypeReader& types) : types_(&types) {}

    debuginfo::TypeReader& types() { return *types_; }

    /// Null if `type` is no container, or is null.
    const Container* of(const debuginfo::TypePtr& type);

    /// Calls `of` for all that a value of `type` may hold. Returns true if some of that lies behind a
    /// pointer.
    bool add_all_in(const debuginfo::TypePtr& type);

    /// As `of` has answered, and else null.
    const Container* known(const debuginfo::TypePtr& type) const;

private:
    debuginfo::TypeReader* types_;
    std::map<debuginfo::TypePtr, std::optional<Container>> known_;
};

/// Is `type` an instance of that template or generic type, as "std::vector" is of "std::__1::vector<int>"?
bool is_instance(const debuginfo::Type& type, std::string_view name);

/// Is that one of the names of the frame's function?
bool is_function(const Frame& frame, std::string_view name);

/// Which of the `variants` of `record` has that tag; null if none has.
const debuginfo::Variant* variant_with(const debuginfo::Type& record, std::uint64_t tag);

/// The same for the variant that `object` holds now.
const debuginfo::Variant* variant_in(const debuginfo::Type& record, const Reading& reading,
                                     const debuginfo::Storage& object);

}  // namespace trapline::expr
