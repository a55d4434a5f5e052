// Our mapping of the memory that a patched process shares with us.
#pragma once

#include <pthread.h>

#include <atomic>
#include <bitset>
#include <memory>
#include <span>

#include "arch/slots.hpp"
#include "arch/trampoline_data.hpp"
#include "os/descriptor.hpp"
#include "os/proc.hpp"
#include "patch/remote.hpp"

namespace trapline::patch {

/// Sets a field that running threads read, after all that it leads to.
template <typename Field>
void publish(Field& field, std::type_identity_t<Field> value) noexcept {
    std::atomic_ref(field).store(value, std::memory_order_release);
}

/// It holds the aliased pages, the tables, the rings, and last the futex that tells of our death. The program
/// can write all of it, so we follow no address in it, and check each number that we take from it.
class SharedMemory {
public:
    static constexpr const char* file_name = "trapline-patch";
    static constexpr std::size_t page_count = arch::slot_count;
    static constexpr std::size_t ring_count = 64;

    static std::size_t size() noexcept;
    /// Is it such memory, of this run or another?
    static bool is_mapped_by(const os::Mapping& mapping);

    /// Gives the memfd its size, and maps it. It must live and end on one thread. Throws `Obstacle`.
    explicit SharedMemory(const os::Descriptor& file);
    SharedMemory(const SharedMemory&) = delete;
    ~SharedMemory();

    std::uint64_t inode() const noexcept { return inode_; }
    /// Where the process has mapped it.
    void set_remote(Address begin) noexcept { remote_ = begin; }
    Range remote() const noexcept { return {remote_, remote_ + size()}; }
    Address remote(const void* local) const noexcept {
        return remote_ + static_cast<Address>(static_cast<const std::byte*>(local) - bytes_);
    }

    std::span<std::byte> page(std::size_t index) const noexcept;
    arch::PatchControl& control() const noexcept { return *control_; }
    Address owner_futex() const noexcept { return remote(owner_); }

    /// Empty if all are taken. The first few are large. The size of each is a power of two.
    std::span<std::byte> take_ring() noexcept;
    void release_ring(const void* begin) noexcept;

    /// Throws `Obstacle` if the tables are full.
    template <typename Object>
    Object& make() {
        return *new (allocate(sizeof(Object), alignof(Object))) Object();
    }
    template <typename Object>
    bool has_room_for(std::size_t count) const noexcept {
        return count * sizeof(Object) + alignof(Object) <= room();
    }

private:
    std::size_t room() const noexcept;
    void* allocate(std::size_t size, std::size_t alignment);

    std::bitset<ring_count> taken_rings_;
    std::byte* bytes_ = nullptr;
    std::uint64_t inode_ = 0;
    Address remote_ = 0;
    std::size_t used_ = 0;
    arch::PatchControl* control_ = nullptr;
    pthread_mutex_t* owner_ = nullptr;
};

}  // namespace trapline::patch
