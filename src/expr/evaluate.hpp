// Expressions against a program: the memory that a SPEC names, and the value of an expression.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "arch/precondition.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "debuginfo/unwind/unwinder.hpp"
#include "expr/expression.hpp"
#include "trapline/memory.hpp"
#include "trapline/records.hpp"

namespace trapline::debuginfo {
class LocalScope;
struct HoistedCode;
struct Storage;
struct Type;
}  // namespace trapline::debuginfo

namespace trapline::expr {

class Formula;

/// Named memory, and how to read its bytes.
struct Place {
    Range range;
    std::string path;                             ///< Its full name.
    std::shared_ptr<const debuginfo::Type> type;  ///< Null if unknown.
    unsigned bit_offset = 0;                      ///< For a bit-field, from the start of `range`.
    unsigned bit_size = 0;                        ///< 0 unless it is a bit-field.
    /// For a number that is not stored as such, like a vector's size: how it follows from these bytes.
    std::shared_ptr<const Formula> formula = nullptr;
    std::shared_ptr<const debuginfo::Type> container = nullptr;  ///< For an element or a size: what it is of.
};

/// The type as the source spells it; empty if unknown.
std::string type_name(const Place& place);

/// Was an access with that stack made by the `container` of `place`, as it frees that memory or is destroyed?
/// The place has then gone, though the container may not say so yet.
bool is_freed_by(const Place& place, const Stack& stack);

/// Is `place` a single value, which `part_of` never divides?
bool is_scalar(const Place& place);

/// The smallest member, element or slice of `place` that holds all of `touched`. For untyped memory of over
/// 32 bytes, the touched bytes themselves. `changed_bits` has a bit set for each bit of `touched` that
/// changed, or is empty; it tells bit-fields apart.
Place part_of(const Place& place, Range touched, std::span<const std::byte> changed_bits = {});

/// The first `limit` members of a struct, with those of its bases and anonymous members, or elements of an
/// array. Empty for a scalar, for a character array and for untyped memory: `value_of` gives those whole.
std::vector<Place> children_of(const Place& place, std::size_t limit);

/// The value that `bytes`, which are those of `place.range`, stand for. Allocates nothing for a number.
Value value_of(const Place& place, std::span<const std::byte> bytes);

/// The state of the program against which an expression is evaluated. All but `memory` may be absent.
struct Moment {
    /// Whatever cannot be read from this is unknown.
    Memory& memory;
    const debuginfo::RawStack* walk = nullptr;  ///< The thread's frames, with their registers.
    Address thread_pointer = 0;
    const Hit* hit = nullptr;  ///< Gives `old`, `new`, `pid`, `tid` and `cpu`.
    std::size_t copy = 0;  ///< For a SPEC that `lives_in` a function: the index of the copy that is meant.
};

/// A function, or a line, at which to stop.
struct CodePoint {
    Address entry = 0;  ///< The first instruction of the real function.
    /// Where the variables can be read: past the prologue if they need that. Reached once in each call
    /// for a function.
    Address address = 0;
    std::string function;
    /// The function may have been inlined, so that some calls come to none of its points.
    bool also_inlined = false;
    bool is_inlined = false;  ///< This is the start of such a call.
    bool is_merged = false;   ///< Several copies of a line start here.
    std::shared_ptr<const debuginfo::HoistedCode> hoisted = nullptr;  ///< For a line.
    Address end = 0;  ///< For a line or an inlined call: where its code first gives way to other code.
};

/// Only a real call passes its arguments in the usual way, and returns.
enum class Calls : std::uint8_t { real, inlined_too };

/// Every copy of a function by any of its names, or every place of a FILE:LINE. Throws `Error`: of kind
/// `not_found` with the nearest names, or of kind `usage` for a function that has no such calls.
std::vector<CodePoint> find_code(debuginfo::AddressSpace& space, std::string_view where,
                                 Calls calls = Calls::real);

/// The same place, an instruction later each time, up to its first access, call or jump. clang may describe a
/// variable only once that has been put in a register.
std::vector<CodePoint> later_points(debuginfo::AddressSpace& space, const CodePoint& point);

/// The text of the gap for a function that is `also_inlined`.
std::string why_calls_may_be_missed(std::string_view function);

/// One place of a local in the frame of a real function, which exists from `address` until the call returns.
struct LocalCopy : CodePoint {
    std::shared_ptr<const debuginfo::LocalScope> scope = nullptr;  ///< Null for a return address.
};

/// The frame whose variables an expression sees without qualification.
struct Scope {
    std::optional<CodePoint> at;
    /// Evaluated just after `at`'s function has returned: `$return` is its result, and it has no locals.
    bool returned = false;
    bool at_hit = false;  ///< `old`, `new`, `pid`, `tid` and `cpu` are the hit's.
    /// In a SPEC too, `FUNC::variable` is that of the innermost call on the stack, whatever its pc.
    bool on_stack = false;
    /// The type of `old` and `new`, if all hits have the same. With it, `new->key` needs no cast.
    std::shared_ptr<const debuginfo::Type> hit_type = nullptr;
    /// The name may belong to a program that has yet to start. It is then not sought among the private names
    /// in libraries' separate debug files, which every process would have.
    bool pending = false;
    bool every_entry = false;  ///< `FUNC:x` is to cover the function's clones and inlined calls too.
    /// For `--if` and `--show`: where their SPECs are evaluated. A bare name that is a variable there means
    /// that of the function's innermost call.
    std::vector<CodePoint> beside = {};
    bool with_text = false;  ///< `Bound::text` will be asked for.
};

/// What a bound expression reads.
struct Needs {
    std::vector<Range> globals;  ///< Memory at fixed addresses.
    bool pointers = false;       ///< Memory whose address is read from memory or a register.
    bool thread_pointer = false;
    bool frames = false;                 ///< Registers, or variables of a frame.
    std::vector<LocalCopy> lives_in;     ///< For a SPEC that starts from `FUNC::variable`.
    bool return_address = false;         ///< The SPEC is `FUNC::$return_address`.
    std::vector<Address> other_entries;  ///< With `Scope::every_entry`.
    std::string calls_left_out;          ///< Why the SPEC may miss some calls of its function, if it may.
    bool pointers_for_text = false;      ///< As `pointers`, but only `Bound::text` is lost without them.
};

/// Where a SPEC is at one moment.
struct Located {
    /// Nothing while a pointer on the way is null or unreadable, or a vector is too short.
    std::optional<Place> place;
    std::vector<Range> pointers;  ///< The memory that was read on the way: if it changes, locate again.
    Address through = 0;          ///< The value of the last pointer followed; 0 if none was.
    bool lacks_variable = false;  ///< The compiler has not kept a value that is needed on the way.
};

using arch::Interval;

/// An expression with its names looked up in one address space. It also serves that process's forks.
class Bound {
public:
    /// These two throw `Error` for whatever can be known to be wrong without running the program. The kind is
    /// `not_found` only where loading another library or program could make the name known.
    Bound(const Spec& spec, debuginfo::AddressSpace& space, const Scope& scope = {});
    Bound(const Expression& expression, debuginfo::AddressSpace& space, const Scope& scope);
    /// For a recording: only the hit's own values, registers and shown expressions.
    explicit Bound(const Expression& expression);

    const Needs& needs() const noexcept;

    /// A warning that a name in the expression may not mean what the user intended; usually empty.
    const std::string& doubt() const noexcept;

    /// For a SPEC: its type, path and size, at address 0 unless that is fixed. The size is 0 if it varies.
    const Place& shape() const noexcept;

    /// For a SPEC: where the variables are that it sees, for `Scope::beside`.
    const std::vector<CodePoint>& frames_seen() const noexcept;

    /// For a SPEC: follows its pointers, and returns where it is.
    Located locate(const Moment& moment) const;
    /// For a SPEC whose value may be in registers.
    debuginfo::Storage storage(const Moment& moment) const;

    /// Unknown if something that the expression needs is optimised out, not on the stack or unreadable.
    Value value(const Moment& moment) const;

    /// With `Scope::with_text`: the value as the source would write it. Empty if `value` says as much.
    std::string text(const Moment& moment) const;

    /// With `Scope::with_text`: what `part` of a SPEC holds, if it is a container or has variants. Else
    /// empty.
    std::string contents(const Place& part, Memory& memory) const;

    /// As a condition; nothing if it is unknown.
    std::optional<bool> holds(const Moment& moment) const;

    /// As a condition on hits to the integer or pointer `place`: values of `new` outside all of these
    /// intervals cannot satisfy it. Nothing if it is not that simple.
    std::optional<std::vector<Interval>> intervals_of_new(const Place& place) const;

    /// As a condition on a thread that is about to run the instruction at `code`: the tests that its
    /// comparisons of variables and registers with constants imply.
    arch::Precondition precondition_at(debuginfo::AddressSpace& space, Address code) const;

private:
    struct State;
    std::shared_ptr<const State> state_;
};

}  // namespace trapline::expr
