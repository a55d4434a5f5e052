// The BPF programs, loaded into the kernel.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "capture/bpf/shared.h"
#include "os/ring.hpp"

struct bpf_object;

namespace trapline::capture {

/// trap.bpf.c and probe.bpf.c, compiled. The build generates these functions.
std::span<const unsigned char> bpf_object_file() noexcept;
std::span<const unsigned char> probe_object_file() noexcept;

using BpfObject = std::unique_ptr<bpf_object, void (*)(bpf_object*)>;

/// `entries` are the sizes of the maps that have none yet. Throws `Error` if the kernel refuses.
BpfObject load_bpf_object(std::span<const unsigned char> file,
                          std::initializer_list<std::pair<const char*, std::size_t>> entries);

int map_fd(const BpfObject& object, const char* name) noexcept;

/// trap.bpf.c
class BpfProgram {
public:
    /// `ring_size` is a power of two, of at least a page. Throws `Error` if the kernel refuses.
    explicit BpfProgram(std::size_t ring_size);

    /// Throws at once what loading would throw for want of permission.
    static void check_permission();

    /// Of the function with that name.
    int fd(const char* function) const noexcept;
    int ring_fd() const noexcept;

    /// The program reads and writes it at any time.
    TraplineControl& control() const noexcept { return *control_.as<TraplineControl>(); }

private:
    BpfObject object_;
    os::MappedMemory control_;
};

/// Reads and writes what is shared with the program.
template <class T>
T shared_load(const T& from) noexcept {
    return __atomic_load_n(&from, __ATOMIC_ACQUIRE);
}

template <class T>
void shared_store(T& to, std::type_identity_t<T> value) noexcept {
    __atomic_store_n(&to, value, __ATOMIC_SEQ_CST);
}

}  // namespace trapline::capture
