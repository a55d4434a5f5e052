#include "patch/shared_memory.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

namespace trapline::patch {
namespace {

// Only the pages that are used take memory.
constexpr std::size_t tables_end = 32 << 20;
constexpr std::size_t large_ring_count = 4;
constexpr std::size_t large_ring_size = 16 << 20;
constexpr std::size_t small_ring_size = 1 << 20;

constexpr std::size_t ring_offset(std::size_t index) noexcept {
    const std::size_t large = std::min(index, large_ring_count);
    return tables_end + large * large_ring_size + (index - large) * small_ring_size;
}

Obstacle cannot_share(int error_number) {
    return Obstacle(fmt::format("no memory can be shared with the program: {}", std::strerror(error_number)));
}

}  // namespace

std::size_t SharedMemory::size() noexcept {
    return ring_offset(ring_count) + os::page_size();
}

bool SharedMemory::is_mapped_by(const os::Mapping& mapping) {
    return mapping.path.starts_with("/memfd:") && mapping.path.find(file_name) != std::string::npos;
}

SharedMemory::SharedMemory(const os::Descriptor& file) : used_(page_count * os::page_size()) {
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < size()) throw cannot_share(EFBIG);
    struct stat status {};
    // Without the seal, the program could take the memory away from under us.
    if (!file || fstat(file.get(), &status) != 0 || ftruncate(file.get(), static_cast<off_t>(size())) != 0 ||
        fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
        throw cannot_share(errno);
    inode_ = status.st_ino;

    // A robust mutex begins with its futex, and the pointers that follow must be out of the program's reach.
    // So it lies across the end of the shared memory, and a private page has the rest.
    constexpr int writable = PROT_READ | PROT_WRITE;
    void* whole =
        mmap(nullptr, size() + os::page_size(), writable, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (whole == MAP_FAILED) throw cannot_share(errno);
    if (mmap(whole, size(), writable, MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED) {
        const int failure = errno;
        munmap(whole, size() + os::page_size());
        throw cannot_share(failure);
    }
    bytes_ = static_cast<std::byte*>(whole);
    control_ = &make<arch::PatchControl>();
    owner_ = reinterpret_cast<pthread_mutex_t*>(bytes_ + size() - alignof(pthread_mutex_t));
    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(owner_, &robust);
    pthread_mutex_lock(owner_);
}

SharedMemory::~SharedMemory() {
    // The C library lets go of a mutex only if the futex names this thread, whatever the program has made of
    // it.
    const pid_t self = gettid();
    std::memcpy(static_cast<void*>(owner_), &self, sizeof self);
    pthread_mutex_unlock(owner_);
    munmap(bytes_, size() + os::page_size());
}

std::span<std::byte> SharedMemory::page(std::size_t index) const noexcept {
    return {bytes_ + index * os::page_size(), os::page_size()};
}

std::span<std::byte> SharedMemory::take_ring() noexcept {
    for (std::size_t index = 0; index < ring_count; ++index) {
        if (taken_rings_[index]) continue;
        taken_rings_[index] = true;
        return {bytes_ + ring_offset(index), bytes_ + ring_offset(index + 1)};
    }
    return {};
}

void SharedMemory::release_ring(const void* begin) noexcept {
    for (std::size_t index = 0; index < ring_count; ++index)
        if (begin == bytes_ + ring_offset(index)) taken_rings_[index] = false;
}

std::size_t SharedMemory::room() const noexcept {
    return tables_end - used_;
}

void* SharedMemory::allocate(std::size_t size, std::size_t alignment) {
    const std::size_t offset = (used_ + alignment - 1) / alignment * alignment;
    if (offset + size > tables_end) throw Obstacle("the tables of the trampolines are full");
    used_ = offset + size;
    return bytes_ + offset;
}

}  // namespace trapline::patch
