// The functions through which a program gets and gives back memory.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "debuginfo/modules/address_space.hpp"
#include "heap/block_table.hpp"

namespace trapline::heap {

/// `--allocator NEW,FREE`.
struct Pool {
    std::string allocate;
    std::string release;
};

/// Throws `Error` of kind `usage`.
std::vector<Pool> parse_pools(std::span<const std::string> texts);

/// `malloc` and its kin, with the `new` and `delete` of the same library.
constexpr Layer malloc_layer = 0;
/// A `new` and `delete` of the program's own, which may or may not call `malloc`.
constexpr Layer new_layer = 1;
constexpr Layer first_pool_layer = 2;

struct Function {
    enum class Kind {
        allocate,
        allocate_array,  ///< `calloc`
        allocate_into,   ///< `posix_memalign`, which stores the address through its first argument.
        allocate_pages,  ///< `pvalloc`, which rounds the size up.
        reallocate,
        release,
        measure,      ///< Returns how much of the block the program may use, as `malloc_usable_size` does.
        unmap,        ///< `munmap` or `mremap`.
        extend_data,  ///< `sbrk`
    };

    std::string name;
    Kind kind = Kind::allocate;
    std::optional<std::size_t> size_argument;
    std::optional<std::size_t> block_argument = 0;  ///< It may be unknown in a pool.
    Layer layer = malloc_layer;
    std::uint64_t fixed_size = 0;   ///< For a pool's, that of the type it returns; 0 if unknown.
    bool has_chunk_header = false;  ///< It is glibc's, whose blocks follow their size.
};

/// The functions of a pool, by their entries. Throws `Error` if one is missing, or has calls that no
/// breakpoint would see.
std::map<Address, Function> find_pool(debuginfo::AddressSpace& space, const Pool& pool, Layer layer);

class Allocators {
public:
    /// In the modules that `space` has now. A pool whose functions are not found is left out.
    static Allocators find(debuginfo::AddressSpace& space, std::span<const Pool> pools);

    /// By their entries.
    const std::map<Address, Function>& functions() const noexcept { return functions_; }
    bool has(Layer layer) const noexcept;

    /// Is the instruction at `pc` an allocator's own? Its helpers may lie elsewhere.
    bool owns(Address pc) const noexcept;
    /// Is any frame of the stack?
    bool is_own(const Stack& stack) const noexcept;
    /// The same as `owns` for `malloc_layer` alone.
    bool is_in_malloc(Address pc) const noexcept;

private:
    void add_module(const debuginfo::LoadedModule& loaded, bool is_program);

    /// Ranges that do not overlap, as their ends by their beginnings.
    using Code = std::map<Address, Address>;

    std::map<Address, Function> functions_;
    Code malloc_code_;
    Code other_code_;
};

}  // namespace trapline::heap
