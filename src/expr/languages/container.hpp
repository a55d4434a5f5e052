// How to get at what an object holds outside its members: a vector's elements, a shared pointer's count, the
// data behind a Fortran descriptor. Each language describes its own in these terms.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "debuginfo/types/type.hpp"
#include "debuginfo/variables/location.hpp"
#include "expr/arithmetic.hpp"
#include "expr/formula.hpp"

namespace trapline::expr {

/// A member at some depth in a record. A search in vain gives one that is false, and so does any search in
/// that, so a chain of searches needs one check.
struct Field {
    using Names = std::initializer_list<std::string_view>;

    debuginfo::TypePtr type = nullptr;
    std::uint64_t offset = 0;
    unsigned bit_offset = 0;
    unsigned bit_size = 0;

    explicit operator bool() const noexcept { return type != nullptr; }
    bool is(debuginfo::Type::Kind kind) const noexcept { return type && type->kind == kind; }
    std::uint64_t size() const noexcept {
        return bit_size != 0 ? (bit_offset + bit_size + 7) / 8 : type->size;
    }
    std::uint64_t end() const noexcept { return offset + size(); }

    /// Each gives the least deep of its kind inside this field.
    Field find(const std::function<bool(const debuginfo::Member&)>& is_wanted) const;
    Field member(Names names) const;
    /// These two may give the field itself. They see through the wrappers that libraries put around a word.
    Field pointer() const;
    Field integer() const;

    /// The same bytes as another type.
    Field as(debuginfo::TypePtr other) const { return type ? Field{std::move(other), offset} : Field{}; }

    /// The integer or pointer field, from the bytes of a record that start `origin` bytes into it.
    std::uint64_t number_in(std::span<const std::byte> bytes, std::uint64_t origin = 0) const;
};

/// The program's memory, for finding something in a container.
struct Reading {
    /// What is read from this is watched, and the search is made again when it changes. Each word takes a
    /// debug register.
    Memory& followed;
    /// For what cannot change unless something that is followed changes after it.
    Memory& unfollowed;
    Address* through = nullptr;  ///< `Located::through`, if that is wanted.

    Reading without_following() const { return {unfollowed, unfollowed}; }

    /// The integer or pointer `field` of `object`.
    std::optional<std::uint64_t> number(const debuginfo::Storage& object, const Field& field) const;
    std::optional<std::uint64_t> number(Address object, const Field& field) const;

    /// What the pointer `field` of `object` points to; nowhere if it is null.
    debuginfo::Storage target(const debuginfo::Storage& object, const Field& field) const;
};

/// What a search has found. It is nowhere if `storage` is empty.
struct Found {
    debuginfo::Storage storage = {};
    debuginfo::TypePtr type = nullptr;  ///< Only where it varies, as with the length of an array.
};

/// An index, a key, or a range of indices. An end that is left out is the container's own.
struct Subscript {
    Datum value;
    bool is_range = false;
    std::optional<std::int64_t> first = {};
    std::optional<std::int64_t> last = {};  ///< It belongs to the range.
};

using Subscripts = std::span<const Subscript>;
using Search = std::function<Found(const Reading&, const debuginfo::Storage& container, Subscripts)>;

/// The way from a container to one thing in it.
struct Accessor {
    enum class Home : std::uint8_t { inside, outside, nowhere };

    Field field = {};  ///< In what `search` finds or, without that, in the container.
    Search search = {};
    Home home = Home::outside;  ///< Of what `search` finds; `nowhere` for a number that it works out.
    std::shared_ptr<const Formula> formula = nullptr;  ///< If set, `field.type` is that of its result.

    explicit operator bool() const noexcept { return static_cast<bool>(field); }

    /// A thing of that type, outside the container.
    static Accessor found_by(debuginfo::TypePtr type, Search search);
    /// `field` in what the container's `pointer` points to. False unless both are true.
    static Accessor behind(const Field& pointer, const Field& field);
    /// `field`, for as long as `holds` is true of the container.
    static Accessor guarded(const Field& field,
                            std::function<bool(const Reading&, const debuginfo::Storage&)> holds);
    static Accessor computed(
        debuginfo::TypePtr type,
        std::function<std::optional<std::uint64_t>(const Reading&, const debuginfo::Storage&, Subscripts)>
            compute);
};

/// Elements that lie side by side.
struct Extent {
    Address start = 0;
    std::uint64_t count = 0;
};

using ExtentReader = std::function<std::optional<Extent>(const Reading&, const debuginfo::Storage&)>;

/// An element for showing, with its key if it has one. Both have their types.
struct Entry {
    Found value;
    Found key = {};
};

struct Container {
    /// How it is shown. A `holder` has one entry or none, and a `handle` is shown by its members.
    enum class Kind : std::uint8_t { list, text, holder, handle };

    Kind kind = Kind::list;
    /// Why it cannot be looked into, such as a layout that is unknown; then nothing else is set.
    std::string problem = {};

    Accessor element = {};  ///< Takes `rank` subscripts, none of them a range.
    std::size_t rank = 1;
    bool has_keys = false;
    Accessor range = {};  ///< An array of the elements that the subscripts select; of all, if there are none.

    Field pointer = {};          ///< For a smart pointer, the plain one that it stands for.
    Field null_word = {};        ///< For another that can be compared with null: what is null then.
    Accessor target = {};        ///< What `*` gives.
    bool is_its_target = false;  ///< Its bare name means `target`.
    bool lends_members = false;  ///< The members, elements and methods of `target` count as its own.

    /// By name: what `x.size()`, `len(x)` or `std::get<0>(x)` give, and the fields of a Rust variant.
    std::map<std::string, Accessor, std::less<>> parts = {};

    std::string why_parts_lack = {};  ///< If the debug information is to blame for that.

    /// The first `limit` entries; nothing if they cannot be read.
    std::function<std::optional<std::vector<Entry>>(const Reading&, const debuginfo::Storage&,
                                                    std::size_t limit)>
        entries = {};
    std::vector<debuginfo::TypePtr> entry_types = {};  ///< That of the keys comes last.
    std::string_view empty_word = {};                  ///< For a `holder` with no entry.

    /// Adds a part, if its layout has been found.
    void add(std::initializer_list<std::string_view> names, const Accessor& part);
};

/// A container of `element`s that has `size` of them, each of which `find` finds. `find` checks the index.
Container sequence_of(
    const debuginfo::TypePtr& element,
    const std::function<std::optional<std::uint64_t>(const Reading&, const debuginfo::Storage&)>& size,
    const std::function<std::optional<Address>(const Reading&, const debuginfo::Storage&, std::uint64_t)>&
        find);

/// The same where they lie side by side. `is_text` says that they are characters.
Container array_of(const debuginfo::TypePtr& element, const ExtentReader& extent, bool is_text = false);

/// The extent that a pointer and a count give.
ExtentReader counted(const Field& start, const Field& count);

/// A container whose one entry is its `target`.
Container holder_of(const Accessor& target, std::string_view empty_word);

/// For a library's type in which the members that were expected are missing.
Container unknown_layout(const debuginfo::Type& type);

/// Up to `limit` characters of a container of kind `text`.
std::optional<std::string> text_in(const Container& container, const Reading& reading,
                                   const debuginfo::Storage& object, std::size_t limit);

}  // namespace trapline::expr
