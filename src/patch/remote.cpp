#include "patch/remote.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>

namespace trapline::patch {
namespace {

constexpr const char* process_has_gone = "the process has gone";

}  // namespace

Remote::Remote(trace::Tracer& tracer, Pid pid) : tracer_(tracer), pid_(pid) {
    const auto thread = tracer.injector().usable_thread(pid);
    if (!thread) throw Obstacle(process_has_gone);
    thread_ = *thread;
}

bool Remote::is_confined() const {
    return tracer_.injector().is_confined(thread_);
}

std::uint64_t Remote::call(std::string_view name, long number, const arch::SyscallArguments& arguments) {
    const auto result = tracer_.injector().inject_syscall(thread_, number, arguments);
    if (!result) throw Obstacle(process_has_gone);
    if (*result < 0)
        throw Obstacle(
            fmt::format("{} failed in the program: {}", name, std::strerror(static_cast<int>(-*result))));
    return static_cast<std::uint64_t>(*result);
}

void Remote::unmap(Range range) {
    call("munmap", SYS_munmap, {range.begin, range.size()});
}

void Remote::move_page(Address from, Address to) {
    call("mremap", SYS_mremap, {from, os::page_size(), os::page_size(), MREMAP_MAYMOVE | MREMAP_FIXED, to});
}

std::vector<std::byte> Remote::read(Range range) const {
    std::vector<std::byte> bytes(range.size());
    if (!trace::Tracee(thread_).peek(range.begin, bytes)) throw Obstacle("its memory cannot be read");
    return bytes;
}

void Remote::write(Address address, std::span<const std::byte> bytes) {
    if (!trace::Tracee(thread_).poke(address, bytes))
        throw Obstacle("ptrace cannot write the program's code");
}

bool Remote::holds(Address address, std::span<const std::byte> bytes) const {
    std::vector<std::byte> found(bytes.size());
    return trace::Tracee(thread_).peek(address, found) && std::ranges::equal(found, bytes);
}

}  // namespace trapline::patch
