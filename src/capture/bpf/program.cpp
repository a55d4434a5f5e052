#include "capture/bpf/program.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <mutex>

#include "os/permissions.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
namespace {

/// libbpf prints its complaints through one hook for the whole process. When BPF is refused it also tries
/// to raise the limit on locked memory, which a command that we start would inherit.
class ContainedLibbpf {
public:
    ContainedLibbpf() : lock_(mutex()), before_(libbpf_set_print(nullptr)) {
        getrlimit(RLIMIT_MEMLOCK, &locked_memory_);
    }
    ContainedLibbpf(const ContainedLibbpf&) = delete;
    ~ContainedLibbpf() {
        setrlimit(RLIMIT_MEMLOCK, &locked_memory_);
        libbpf_set_print(before_);
    }

private:
    static std::mutex& mutex() {
        static std::mutex mutex;
        return mutex;
    }

    std::lock_guard<std::mutex> lock_;
    libbpf_print_fn_t before_;
    rlimit locked_memory_{};
};

Error load_failure(int error_number) {
    if (error_number == EPERM || error_number == ENOSYS) return os::explain_bpf_refusal(error_number);
    // The kernel's own ENOTSUPP: the JIT has failed, and the kernel has no interpreter to fall back on.
    constexpr int not_compiled = 524;
    if (error_number == not_compiled) {
        return {Error::Kind::unsupported, "this kernel's JIT compiler cannot translate the BPF program",
                "use --engine perf; on arm64 the program's atomic exchanges need Linux 5.18 or later",
                EOPNOTSUPP};
    }
    if (error_number == EINVAL || error_number == EACCES) {
        return {Error::Kind::unsupported, "this kernel does not accept the BPF program",
                "use --engine perf, or Linux 5.15 or later", error_number};
    }
    return Error::from_errno(error_number, "loading the BPF program", "use --engine perf");
}

std::size_t possible_cpus() {
    const int cpus = libbpf_num_possible_cpus();
    if (cpus < 0) throw Error::from_errno(-cpus, "counting the CPUs", "mount /sys");
    return cpus;
}

}  // namespace

void BpfProgram::check_permission() {
    const ContainedLibbpf contained;
    const std::array<bpf_insn, 2> nothing{
        {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}}};
    const int fd =
        bpf_prog_load(BPF_PROG_TYPE_PERF_EVENT, nullptr, "", nothing.data(), nothing.size(), nullptr);
    if (fd < 0) throw load_failure(-fd);
    close(fd);
}

BpfObject load_bpf_object(std::span<const unsigned char> file,
                          std::initializer_list<std::pair<const char*, std::size_t>> entries) {
    const ContainedLibbpf contained;
    bpf_object_open_opts options{.sz = sizeof options, .object_name = "trapline"};
    BpfObject object(bpf_object__open_mem(file.data(), file.size(), &options), bpf_object__close);
    if (!object) throw load_failure(errno);
    for (const auto& [name, count] : entries)
        bpf_map__set_max_entries(bpf_object__find_map_by_name(object.get(), name), static_cast<__u32>(count));
    if (const int result = bpf_object__load(object.get())) throw load_failure(-result);
    return object;
}

int map_fd(const BpfObject& object, const char* name) noexcept {
    return bpf_object__find_map_fd_by_name(object.get(), name);
}

BpfProgram::BpfProgram(std::size_t ring_size)
    : object_(load_bpf_object(bpf_object_file(), {{"scratch", possible_cpus()}, {"ring", ring_size}})),
      control_(map_fd(object_, ".bss"), sizeof(TraplineControl), PROT_READ | PROT_WRITE, MAP_SHARED) {
    control().ring_size = ring_size;
}

int BpfProgram::fd(const char* function) const noexcept {
    return bpf_program__fd(bpf_object__find_program_by_name(object_.get(), function));
}

int BpfProgram::ring_fd() const noexcept {
    return map_fd(object_, "ring");
}

}  // namespace trapline::capture
