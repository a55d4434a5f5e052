#include "control/hazards.hpp"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <climits>
#include <filesystem>

#include "control/symbols.hpp"
#include "os/permissions.hpp"
#include "os/proc.hpp"

namespace trapline::control {
namespace {

/// The answer for one layout of modules, since finding it can read every symbol.
struct PtraceUse final : ProcessData {
    std::optional<std::uint64_t> layout;
    bool is_possible = false;
};

std::string text_at(Pid pid, Address address) {
    std::string text(PATH_MAX, '\0');
    os::LiveMemory(pid).read_some(address, std::as_writable_bytes(std::span(text)));
    text.resize(std::min(text.size(), text.find('\0')));
    return text;
}

/// The name by which we reach what `execveat` would run for the process.
std::string our_path_to(Pid pid, const std::string& path, int directory = AT_FDCWD) {
    if (path.starts_with('/')) return os::proc_path(pid, "root") + path;
    const std::string base =
        os::proc_path(pid, directory == AT_FDCWD ? "cwd" : fmt::format("fd/{}", directory));
    return path.empty() ? base : base + '/' + path;
}

bool runs_privileged_program(const trace::Stop& stop) {
    const std::uint64_t first = stop.syscall.arguments[0];
    const std::uint64_t second = stop.syscall.arguments[1];
    if (stop.syscall.number == SYS_execve)
        return loses_privilege_when_traced(our_path_to(stop.pid, text_at(stop.pid, first)));
    return stop.syscall.number == SYS_execveat &&
           loses_privilege_when_traced(
               our_path_to(stop.pid, text_at(stop.pid, second), static_cast<int>(first)));
}

/// A name by which the process reaches its own program. That of its exec may have been a closed descriptor's.
std::optional<std::string> own_name_of_program(Pid pid) {
    const std::string program = os::proc_path(pid, "exe");
    std::error_code ignored;
    for (const std::string& name : {text_at(pid, os::auxiliary_value(pid, AT_EXECFN).value_or(0)),
                                    std::filesystem::read_symlink(program, ignored).string()})
        if (!name.starts_with("/dev/fd/") &&
            std::filesystem::equivalent(our_path_to(pid, name), program, ignored))
            return name;
    return {};
}

bool module_may_use_ptrace(debuginfo::Module& module, bool is_program) {
    if (defined_symbol(module, "__lsan_do_leak_check", is_program) != nullptr) return true;
    // The C library exports it, and a static program has it only if it is called.
    const debuginfo::Symbol* defined = defined_symbol(module, "ptrace", is_program);
    return defined != nullptr ? !defined->exported : has_dynamic_name(module, "ptrace");
}

}  // namespace

std::optional<std::string> hazard_of(const trace::Stop& stop) {
    const trace::SystemCall& call = stop.syscall;
    if ((arch::clone_flags(call.number, call.arguments).value_or(0) & CLONE_UNTRACED) != 0)
        return "began to trace its own threads, as a leak checker does";
    if (call.number == SYS_ptrace && call.arguments[0] == PTRACE_TRACEME)
        return "asked its parent to trace it";
    if (runs_privileged_program(stop)) return std::string(privileged_exec);
    return {};
}

bool repeat_privileged_exec(trace::Tracer& tracer, const trace::Stop& stop) {
    if (arch::is_32_bit(arch::abi_of(stop.registers)) ||
        !loses_privilege_when_traced(os::proc_path(stop.pid, "exe")))
        return false;
    // The stack begins with argc, and then has argv and the environment.
    const Address sp = stop.registers.sp();
    const auto count = os::LiveMemory(stop.pid).try_read<std::uint64_t>(sp);
    const auto name = own_name_of_program(stop.pid);
    if (!count || !name) return false;
    const Address arguments = sp + sizeof(Address);
    const Address copy = sp - name->size() - 1;
    return trace::Tracee(stop.tid).poke(copy, std::as_bytes(std::span(name->c_str(), name->size() + 1))) &&
           tracer.injector().aim_at_syscall(stop.tid, SYS_execve,
                                            {copy, arguments, arguments + (*count + 1) * sizeof(Address)});
}

bool may_use_ptrace(Process& process) {
    process.update_modules();
    auto& known = process.state<PtraceUse>();
    if (std::exchange(known.layout, process.space.layout()) == process.space.layout())
        return known.is_possible;
    const auto modules = process.space.modules();
    known.is_possible = std::ranges::any_of(modules, [&](const debuginfo::LoadedModule& loaded) {
        return module_may_use_ptrace(*loaded.module, loaded == modules.front());
    });
    return known.is_possible;
}

bool loses_privilege_when_traced(const std::string& path) {
    struct stat status {};
    if (os::has_capability(CAP_SYS_PTRACE) || stat(path.c_str(), &status) != 0) return false;
    return (status.st_mode & (S_ISUID | S_ISGID)) != 0 ||
           getxattr(path.c_str(), "security.capability", nullptr, 0) > 0;
}

}  // namespace trapline::control
