#include "control/loader.hpp"

#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "debuginfo/modules/module.hpp"
#include "os/descriptor.hpp"
#include "os/proc.hpp"

namespace trapline::control {
namespace {

struct MappedCode final : ProcessData {
    os::Descriptor stat;
    std::string faults;
    std::vector<os::Mapping> mappings;
};

/// The process's counts of minor and major page faults, as text.
std::string count_faults(const os::Descriptor& stat) {
    constexpr std::size_t minor_after_comm = 7;
    std::array<char, 1024> buffer{};
    const std::string_view text(buffer.data(),
                                std::max<ssize_t>(pread(stat.get(), buffer.data(), buffer.size(), 0), 0));
    const auto fields = split(text.substr(text.rfind(')') + 1), ' ');
    if (fields.size() <= minor_after_comm + 2) return {};
    return std::string(fields[minor_after_comm]).append(" ").append(fields[minor_after_comm + 2]);
}

}  // namespace

/// No thread can run newly mapped code before a page fault, and the count of those is much cheaper to read
/// than the mappings.
std::vector<os::Mapping> newly_mapped_code(Process& process) {
    auto& known = process.state<MappedCode>();
    if (!known.stat) known.stat = os::Descriptor::open(os::proc_path(process.pid, "stat"), O_RDONLY);
    const std::string faults = count_faults(known.stat);
    if (std::exchange(known.faults, faults) == faults && !faults.empty()) return {};
    std::vector<os::Mapping> code = os::mappings_of(process.pid);
    std::erase_if(code, [](const os::Mapping& mapping) { return (mapping.protection & PROT_EXEC) == 0; });
    const std::vector<os::Mapping> before = std::exchange(known.mappings, code);
    std::erase_if(code, [&](const os::Mapping& mapping) { return std::ranges::count(before, mapping) != 0; });
    return code;
}

std::optional<Range> new_code(const trace::Stop& stop) noexcept {
    const trace::SystemCall& syscall = stop.syscall;
    const bool protects = syscall.number == SYS_mprotect || syscall.number == SYS_pkey_mprotect;
    if (stop.kind != trace::Stop::Kind::syscall_exit || !(protects || syscall.number == SYS_mmap) ||
        syscall.result < 0 || (syscall.arguments[2] & PROT_EXEC) == 0)
        return {};
    const Address begin = protects ? syscall.arguments[0] : syscall.result;
    return Range{begin, begin + syscall.arguments[1]};
}

std::optional<Loader> Loader::find(debuginfo::AddressSpace& space) {
    const std::size_t word = arch::word_size(space.abi());
    const auto base = os::auxiliary_value(space.pid(), AT_BASE, word).value_or(0);
    const auto entry = os::auxiliary_value(space.pid(), AT_ENTRY, word).value_or(0);
    // For `ld.so PROGRAM`, the kernel takes the dynamic linker for a static program.
    const auto linker = space.module_at(base != 0 ? base : entry);
    if (!linker || (base == 0 && !is_dynamic_linker(*linker->module))) return {};
    Loader loader;
    loader.entry_ = base != 0 ? entry : 0;
    for (const debuginfo::Symbol& symbol : linker->module->own_symbols()) {
        if (symbol.name == "_dl_debug_state") loader.hook_ = linker->bias + symbol.address;
        if (symbol.name == "_r_debug")
            loader.state_ =
                linker->bias + symbol.address + offsetof(r_debug, r_state) / sizeof(Address) * word;
    }
    return loader;
}

bool Loader::is_consistent(const trace::Tracee& thread) const {
    int state = r_debug::RT_CONSISTENT;
    if (state_ != 0) thread.peek(state_, std::as_writable_bytes(std::span(&state, 1)));
    return state == r_debug::RT_CONSISTENT;
}

}  // namespace trapline::control
