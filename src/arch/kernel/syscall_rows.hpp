// The words in which the table of system calls is written.
#pragma once

#include <sys/epoll.h>
#include <sys/stat.h>

#include <map>

#include "arch/kernel/syscall_table.hpp"

namespace trapline::arch::kernel {

using ParameterShape = Parameter::Shape;
using ParameterExtent = SyscallBuffer::Extent;

/// The sizes of the kernel's structures, several of which differ from the C library's.
namespace size_of {
constexpr std::uint16_t time = 16, timer = 32, stat = sizeof(struct stat), statx = 256, statfs = 120,
                        usage = 144, limit = 16;
constexpr std::uint16_t signal_set = 8, signal_info = 128, signal_action = 32, signal_event = 64, stack = 24;
constexpr std::uint16_t poll_entry = 8, epoll_event = sizeof(::epoll_event), terminal = 36, lock = 32,
                        names = 390, system = 112;
constexpr std::uint16_t semaphore_step = 6, queue = 64, clock_state = 208, piece = 16;
}  // namespace size_of

constexpr Parameter takes(std::uint8_t argument, std::uint16_t size) {
    return {argument, Access::read, ParameterShape::object, size};
}

constexpr Parameter gives(std::uint8_t argument, std::uint16_t size, std::uint8_t least_result = 0) {
    return {argument, Access::write, ParameterShape::object, size, 0, ParameterExtent::whole, least_result};
}

constexpr Parameter may_give(std::uint8_t argument, std::uint16_t size) {
    return {argument, Access::write, ParameterShape::object, size, 0, ParameterExtent::compared};
}

constexpr Parameter updates(std::uint8_t argument, std::uint16_t size) {
    return {argument, Access::read_write, ParameterShape::object, size, 0, ParameterExtent::compared};
}

constexpr Parameter named_by(std::uint8_t argument) {
    return {argument, Access::read, ParameterShape::text};
}

constexpr Parameter takes_array(std::uint8_t argument, std::uint8_t length, std::uint16_t size = 1) {
    return {argument, Access::read, ParameterShape::array, size, length};
}

constexpr Parameter updates_array(std::uint8_t argument, std::uint8_t length, std::uint16_t size) {
    return {argument, Access::read_write, ParameterShape::array, size, length, ParameterExtent::compared};
}

/// The result says how many elements.
constexpr Parameter fills(std::uint8_t argument, std::uint8_t length, std::uint16_t size = 1) {
    return {argument, Access::write, ParameterShape::array, size, length, ParameterExtent::counted};
}

constexpr Parameter drains(std::uint8_t argument, std::uint8_t length) {
    return {argument, Access::read, ParameterShape::array, 1, length, ParameterExtent::counted};
}

constexpr Parameter gives_sized(std::uint8_t argument) {
    return {argument, Access::write, ParameterShape::sized, 1, static_cast<std::uint8_t>(argument + 1)};
}

/// For the shapes that are the second argument, with their length, if any, in the third.
constexpr Parameter transfers(ParameterShape shape, Access access) {
    return {1, access, shape, 1, 2, ParameterExtent::counted};
}

constexpr Parameter descriptor_set(std::uint8_t argument) {
    return {argument, Access::read_write, ParameterShape::bit_set};
}

struct SyscallRow {
    std::vector<long> numbers;
    std::vector<Parameter> parameters;
};

/// For each syscall that does many things, a row for some of its requests.
using RequestRows = std::map<long, std::vector<SyscallRow>>;

// Each architecture defines what follows.

/// The syscalls that not all architectures have.
std::vector<SyscallRow> own_syscalls();
RequestRows own_requests();

/// The argument of `clone` that points to the child's id.
std::size_t child_id_argument() noexcept;

/// At `rt_sigreturn`: how much the kernel reads from the stack pointer up, at least.
std::uint64_t restored_frame_size() noexcept;

}  // namespace trapline::arch::kernel
