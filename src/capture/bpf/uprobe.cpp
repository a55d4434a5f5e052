#include "capture/bpf/uprobe.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/close_range.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <future>

#include "arch/displace.hpp"
#include "os/live_memory.hpp"
#include "os/proc.hpp"
#include "os/quiet_thread.hpp"

namespace trapline::capture {
namespace {

using CodeBytes = std::array<std::byte, arch::longest_instruction>;

CodeBytes code_in_process(Tid thread, Address address) {
    CodeBytes code{};
    os::LiveMemory(thread.value).read_some(address, code);
    return code;
}

/// A uprobe runs the file's instruction, whatever the program has put in its place. Other breakpoints may be
/// near.
bool is_code_of_file(const CodeBytes& code, const std::string& path, std::uint64_t offset) {
    CodeBytes stored{};
    const auto file = os::Descriptor::open(path, O_RDONLY);
    const auto agree = [](std::byte in_memory, std::byte in_file) {
        return in_memory == in_file || std::ranges::count(arch::breakpoint_instruction, in_memory) != 0;
    };
    return pread(file.get(), stored.data(), stored.size(), static_cast<off_t>(offset)) > 0 &&
           std::ranges::equal(code, stored, agree);
}

}  // namespace

std::optional<os::PerfEvent> open_uprobe(Tid thread, Address address) {
    const auto type = os::read_file("/sys/bus/event_source/devices/uprobe/type");
    const auto mappings = os::mappings_of(thread.value);
    const auto mapping =
        std::ranges::find_if(mappings, [&](const os::Mapping& each) { return each.range.contains(address); });
    if (!type || mapping == mappings.end() || mapping->inode == 0 || mapping->shared ||
        (mapping->protection & PROT_WRITE) != 0)
        return {};
    // This name holds for a file that has been deleted, or that is in a container.
    const std::string path = os::proc_path(
        thread.value, fmt::format("map_files/{:x}-{:x}", mapping->range.begin, mapping->range.end));
    const std::uint64_t offset = static_cast<std::uint64_t>(mapping->offset) + address - mapping->range.begin;
    if (!is_code_of_file(code_in_process(thread, address), path, offset)) return {};
    try {
        os::PerfEvent event({.type = static_cast<std::uint32_t>(std::strtoul(type->c_str(), nullptr, 10)),
                             .uprobe_path = reinterpret_cast<std::uintptr_t>(path.c_str()),
                             .probe_offset = offset},
                            {thread, {}});
        // The kernel passes over some mappings in silence, such as those of huge pages.
        const CodeBytes code = code_in_process(thread, address);
        if (std::ranges::equal(std::span(code).first(arch::breakpoint_instruction.size()),
                               arch::breakpoint_instruction))
            return event;
    } catch (const Error&) {
        // The user may not, or the instruction cannot be probed.
    }
    return {};
}

std::jthread keep_in_own_thread(os::Descriptor uprobe) {
    std::promise<int> unshared;
    std::future<int> error_number = unshared.get_future();
    std::jthread keeper = os::start_quiet_thread(
        [fd = uprobe.get(), unshared = std::move(unshared)](const std::stop_token& stop) mutable {
            pthread_setname_np(pthread_self(), "trapline-uprobe");
            const bool has_own_table = syscall(SYS_close_range, fd + 1, ~0U, CLOSE_RANGE_UNSHARE) == 0;
            if (has_own_table && fd > 0) syscall(SYS_close_range, 0, fd - 1, 0);
            unshared.set_value(has_own_table ? 0 : errno);
            std::mutex mutex;
            std::unique_lock lock(mutex);
            std::condition_variable_any().wait(lock, stop, [] { return false; });
        });
    if (const int failure = error_number.get()) throw Error::from_errno(failure, "unsharing descriptors");
    return keeper;
}

}  // namespace trapline::capture
