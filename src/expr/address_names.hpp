// From an address back to the variable that lies there.
#pragma once

#include <optional>
#include <vector>

#include "debuginfo/types/type_reader.hpp"
#include "expr/evaluate.hpp"

namespace trapline::expr {

/// Names memory as it was at one moment: by its symbol, or through a variable that pointed to it.
class AddressNames {
public:
    /// `source` is the text of the lines that made the accesses.
    AddressNames(debuginfo::AddressSpace& space, std::string source)
        : space_(space), types_(space_), source_(std::move(source)) {}

    /// Learns the variables of one frame, and what they point to.
    void add_frame(const debuginfo::RawStack& walk, std::size_t frame, Memory& memory);
    /// Learns what the word at `address` points to, if the word is part of a global.
    void add_global_pointer(Address address, Address target);

    /// The global, local or parameter that holds `address`. Its bounds are certain.
    std::optional<Place> variable_at(Address address);
    bool is_parameter(Address address) const;

    /// The largest object that holds all of `range`.
    std::optional<Place> object_at(Range range);

    /// The smallest member or element that holds all of `range`.
    std::optional<Place> at(Range range);

private:
    /// A pointer, and what it points to.
    struct Pointer {
        std::string name;
        Address target = 0;
        debuginfo::TypePtr type;
    };

    std::optional<Place> global_at(Address address);
    std::optional<Place> element_at(Range range) const;
    void add_variable(const std::string& name, const debuginfo::TypePtr& type,
                      const debuginfo::Storage& storage, Memory& memory);
    void add_pointer(const std::string& name, const debuginfo::Type& type, Address target);

    debuginfo::AddressSpace& space_;
    debuginfo::TypeReader types_;
    std::string source_;
    std::vector<Place> locals_;
    std::vector<Range> parameters_;
    std::vector<Place> objects_;
    std::vector<Pointer> pointers_;
};

}  // namespace trapline::expr
