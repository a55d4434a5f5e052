// Turning a parsed expression into terms: looking its names up, and checking its types.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/text.hpp"
#include "debuginfo/lookup/symbol.hpp"
#include "debuginfo/types/type_reader.hpp"
#include "debuginfo/variables/local.hpp"
#include "debuginfo/variables/thread_local.hpp"
#include "expr/languages/language.hpp"
#include "expr/node.hpp"
#include "expr/term.hpp"
#include "trapline/error.hpp"

namespace trapline::expr {

/// How many references and wrappers are looked through for a member or an element. Types can form a loop.
constexpr int max_wrappers = 16;

/// Binds one expression. All functions throw `Error` for what is wrong with it.
class Binder {
public:
    /// `space` is null for a recording.
    Binder(std::string text, debuginfo::AddressSpace* space, Scope scope);

    /// What the text of a value takes.
    struct Shown {
        std::shared_ptr<const Containers> containers = nullptr;
        bool is_c_string = false;
    };

    /// `root` is one of the trees of `spec`.
    Term bind_spec(const Spec& spec, const Node& root);
    Term bind_value(const Node& node) { return value(bind(node)); }
    Shown prepare_text(const Term& bound);
    std::vector<CodePoint> frames_seen(const Term& bound) const;
    bool has_met_fortran() const noexcept { return has_met_fortran_; }
    const Needs& needs() const noexcept { return needs_; }
    const std::string& doubt() const noexcept { return doubt_; }

private:
    /// What failed look-ups have collected, for the error message.
    struct Misses {
        NearestNames nearest;
        std::optional<Error> in_function = {};
    };

    [[noreturn]] void refuse(const std::string& problem, const std::string& remedy = {},
                             Error::Kind kind = Error::Kind::usage) const;
    [[noreturn]] void refuse_type(const Term& term, std::string_view wanted) const;
    debuginfo::TypeReader& types();
    /// A recording does not state its ABI.
    arch::Abi abi() const { return space_ != nullptr ? space_->abi() : arch::Abi::native; }
    debuginfo::TypePtr void_pointer() const {
        return debuginfo::pointer_to(debuginfo::builtin_type("void"), abi());
    }

    // values.cpp
    Term bind(const Node& node);
    Term bind_live(const Node& node);
    Term bind_recorded(const Node& node);
    Term value(Term term);
    std::optional<Term> text_value(const Term& object);
    void need_global(Range range);
    Term number(Term term);
    Term integer(const Node& node);
    Term address_of(Term object);
    Term as_address(Term value);
    Term bind_operand(const Node& binary, std::size_t side, const Term* other);
    Term bind_binary(const Node& node);
    std::optional<Term> compare_variant(const Node& node, const Term& left);
    Term compare_text(Operator op, Term left, Term right);
    Term pointer_arithmetic(Operator op, Term left, Term right);
    Term bind_cast(const Node& node, bool as_object);
    Term size_operand(const Node& node);
    Term bind_size(const Node& node);
    debuginfo::TypePtr type_from(const TypeSyntax& syntax);

    // objects.cpp
    Term dereference(Term pointer);
    Term through_reference(Term object);
    /// `old` or `new` as an object, if it is a Rust enum; any other term as it is.
    Term with_its_fields(Term term) const;
    Term member(Term object, const debuginfo::Name& typed);
    [[noreturn]] void refuse_member(const Term& object, const debuginfo::Name& name,
                                    const NearestNames& nearest);
    Term subscript(const Node& node);
    Term first_element(Term array, std::optional<Term>& count);
    void complete(Term& object);

    // containers.cpp
    /// Null unless `object` is one, with a layout that is known.
    const Container* container_in(const Term& object);
    /// Refuses a container whose layout is unknown.
    void check_layout(const Term& object);
    Term reach(Term container, const Accessor& accessor, std::string path, std::vector<Term> subscripts = {});
    Term searched_for(Term container, const Accessor& accessor, std::vector<Term> subscripts);
    /// What the bare name of `object` means: for a Fortran array, its elements and not its descriptor.
    Term contents(Term object);
    /// Goes on to what a Rust reference or the like stands for. Returns false if `object` is no such thing.
    bool look_through(Term& object);
    /// The pointer inside a `std::unique_ptr` or a `std::shared_ptr`.
    std::optional<Term> smart_pointer(const Term& object);
    std::optional<Term> part_named(Term object, const std::string& name, const std::string& path,
                                   std::vector<Term> arguments = {});
    /// Whoever names a whole vector or string may expect writes to its elements to be hits.
    void note_if_container(const Term& object, const std::string& typed);
    Term key(const Node& node);
    Term subscript_of_container(Term object, const Container& container, const Node& node);

    // calls.cpp
    Term bind_call(const Node& call);
    Term method(const Node& call);
    [[noreturn]] void refuse_method(const Term& object, const std::string& name);
    std::optional<Term> function_of_number(std::string_view name, const Node& operand);
    std::optional<Term> function_of_container(const Node& call);
    Term subscripts_in_parentheses(Term array, const Node& call);
    Term along_last_dimension(Term array, const Term& subscript, const Place& whole);

    // implicit.cpp
    /// `type` is that of `this`, and `self` binds it.
    std::optional<Term> through_this(const std::string& name, const debuginfo::TypePtr& type,
                                     const std::function<Term()>& self);
    std::optional<Term> local_beside(const std::string& name, Misses& misses);

    // spec.cpp
    Term spec_object(const Node& node);
    Term at_offset(Term base, std::uint64_t offset, bool backwards, std::optional<std::uint64_t> length);
    void set_length(Term& object, std::uint64_t length);

    // names.cpp
    Term bind_name(const debuginfo::Name& name);
    std::optional<Term> builtin_name(const debuginfo::Name& name);
    std::optional<debuginfo::Name> go_name(const Node& member);
    std::optional<Term> look_up(const debuginfo::Name& name, debuginfo::Reach reach, Misses& misses);
    std::optional<Term> named_constant(const debuginfo::Name& name);
    Term global(const debuginfo::Name& name, const debuginfo::Definition& definition);
    std::optional<Term> described_variable(const debuginfo::Name& name);
    Term in_module(const debuginfo::LoadedModule& loaded, Address address, bool is_thread_local);
    Term in_thread_block(const debuginfo::ThreadLocalBlock& block, Address address);
    std::optional<Term> musl_errno();
    Term module_start(const std::string& name);

    // each_call.cpp
    Term local_for_each_call(const debuginfo::Name& name,
                             const std::vector<debuginfo::Definition>& functions);
    std::optional<Term> entry_of_each_call(const debuginfo::Name& name,
                                           const std::vector<debuginfo::Definition>& functions);
    bool mistakes_function_for_data(const debuginfo::Name& name, const debuginfo::Definition& found,
                                    Misses& misses);

    // frames.cpp
    std::vector<Dwarf_Die> scopes_of(const CodePoint& point, debuginfo::LoadedModule& loaded);
    std::optional<Term> local_here(const std::string& name, Misses& misses);
    Term variable_here(const debuginfo::LoadedModule& loaded, Dwarf_Die function, Dwarf_Die variable,
                       const CodePoint& point);
    std::optional<Term> local_of(const debuginfo::Name& name, debuginfo::Reach reach, Misses& misses);
    std::optional<Term> local_of_inlined(const debuginfo::Name& name, Misses& misses);
    std::optional<Term> static_local(const debuginfo::LoadedModule& loaded, Dwarf_Die variable,
                                     const std::string& path);
    Term local_on_stack(const debuginfo::Name& name, const debuginfo::LoadedModule& loaded,
                        Dwarf_Die function, Dwarf_Die variable);
    Term return_address(const debuginfo::Name& function);
    Term returned_value();
    bool lasts_for_each_call() const { return is_spec_ && !scope_.at && !scope_.on_stack; }

    std::string text_;
    debuginfo::AddressSpace* space_;
    Scope scope_;
    std::optional<debuginfo::TypeReader> types_;
    std::shared_ptr<Containers> containers_;
    Needs needs_;
    std::string doubt_;
    bool is_spec_ = false;
    bool has_met_fortran_ = false;
    bool wants_code_ = false;  ///< Of a function and a variable with one name, take the function.
    bool wants_types_ = true;  ///< The expression is more than a name, so a type is worth a search.
    /// A name is being tested for equality with `old` or `new`, so an enumerator can be compared by its name.
    bool equals_hit_value_ = false;
};

/// An object of `type`, which may be null.
Term object_term(Term::Kind kind, debuginfo::TypePtr type, std::string path);

/// An object in a frame.
Term frame_term(debuginfo::TypePtr type, std::string path, Term::Finder find);

std::string why_not_in_memory(const debuginfo::Local& local, const std::string& path);

/// The part of `object` that starts `offset` bytes in.
Term part_term(Term object, std::uint64_t offset, debuginfo::TypePtr type, std::string path);

/// `count`, if it is given, is checked each time that the element is located.
Term element_term(Term first, Term index, std::optional<Term> count);

/// `inf` or `nan`, if that is the name.
std::optional<Term> real_constant(const debuginfo::Name& name);

Term constant_term(Datum datum, debuginfo::TypePtr type = nullptr);

/// An operation on values, worked out at once if they are constants.
Term operation_term(Term::Kind kind, Operator op, std::vector<Term> operands,
                    debuginfo::TypePtr type = nullptr);

/// The bit pattern of a term that is an integer or pointer constant.
std::optional<std::uint64_t> constant_integer(const Term& term);

/// Where to stop for each call of `function`.
CodePoint code_point_of(const debuginfo::Definition& function);

/// Where to stop for each call of `name`, whose symbols are `functions`.
std::vector<CodePoint> points_of_function(debuginfo::AddressSpace& space, const debuginfo::Name& name,
                                          std::span<const debuginfo::Definition> functions, Calls calls);

/// The code of every function that `name` means. Throws as `find_code` does.
std::vector<debuginfo::Definition> functions_named(debuginfo::AddressSpace& space,
                                                   const debuginfo::Name& name);

/// A list of terms, moved and not copied.
template <typename... Terms>
std::vector<Term> terms(Terms... each) {
    std::vector<Term> all;
    (all.push_back(std::move(each)), ...);
    return all;
}

}  // namespace trapline::expr
