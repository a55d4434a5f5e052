#include <fcntl.h>
#include <fmt/format.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <limits>

#include "os/descriptor.hpp"
#include "os/peek.hpp"
#include "os/permissions.hpp"
#include "os/proc.hpp"
#include "os/target.hpp"
#include "trapline/error.hpp"
#include "trapline/memory.hpp"

namespace trapline {
namespace {

/// /proc/PID/mem costs less for each call, and process_vm_readv less for each page.
constexpr std::size_t largest_file_read = 8192;

/// One system call moves a little under 2 GiB at most.
constexpr std::size_t largest_transfer = std::size_t{1} << 30;

/// No process has memory from here on, and `pread` takes no such offset.
constexpr Address beyond_user_memory = std::numeric_limits<off_t>::max();

std::span<std::byte> within_user_memory(Address address, std::span<std::byte> into) noexcept {
    return into.first(
        std::min<std::size_t>(into.size(), beyond_user_memory - std::min(address, beyond_user_memory)));
}

}  // namespace

struct ProcessMemory::State {
    Pid pid;
    Method method = Method::automatic;
    /// Any thread that lives: the main one may have ended.
    std::atomic<int> thread = 0;
    std::atomic<bool> vm_readv_works = false;
    /// Both files are bound to the address space that they were opened on. `maps` stands in for `mem`
    /// as the proof that it still exists, where `mem` is refused.
    os::Descriptor mem;
    os::Descriptor maps;

    Error gone() const {
        return {Error::Kind::not_found,
                fmt::format("process {} has ended, or has run another program", pid.value),
                {},
                ESRCH};
    }

    /// process_vm_readv and ptrace go by number, so what they have read counts only if this passes.
    void confirm_same_program() const {
        char byte = 0;
        if (mem ? pread(mem.get(), &byte, 1, 0) == 0 : pread(maps.get(), &byte, 1, 0) <= 0) throw gone();
    }

    void find_live_thread() {
        const auto live = os::live_thread_of(pid);
        if (!live) throw gone();
        thread = live->value;
    }

    /// Returns the errno of opening `mem`, or 0.
    int open_files() {
        while (true) {
            const Tid tid(thread);
            mem = os::Descriptor::open(os::proc_path(tid.value, "mem"), O_RDONLY);
            const int error_number = mem ? 0 : errno;
            if (!mem) maps = os::Descriptor::open(os::proc_path(tid.value, "maps"), O_RDONLY);
            if (os::is_alive(tid)) return error_number;
            find_live_thread();
        }
    }

    /// The count, or minus the errno of a refusal.
    ssize_t vm_readv(std::span<const iovec> local, std::span<const iovec> remote) {
        while (true) {
            const int tid = thread;
            const ssize_t count =
                process_vm_readv(tid, local.data(), local.size(), remote.data(), remote.size(), 0);
            if (count >= 0) return count;
            if (errno == EFAULT) return 0;
            if (errno != ESRCH) return -errno;
            confirm_same_program();
            // A thread that is exiting loses its memory a moment before /proc calls it dead.
            const auto threads = os::threads_of(pid);
            const auto next =
                std::find_if(threads.begin(), threads.end(), [&](Tid other) { return other.value > tid; });
            if (next != threads.end())
                thread = next->value;
            else
                find_live_thread();
            if (thread == tid) throw gone();
        }
    }

    /// After a refusal the other methods take over, if they may.
    void give_up_vm_readv(int error_number) {
        if (method == Method::vm_readv) throw os::explain_read_refusal(error_number, Tid(thread));
        vm_readv_works = false;
    }

    std::size_t read_by_vm_readv(Address address, std::span<std::byte> into) {
        std::size_t done = 0;
        while (done < into.size()) {
            const iovec local{into.data() + done, std::min(into.size() - done, largest_transfer)};
            const iovec remote{reinterpret_cast<void*>(address + done), local.iov_len};
            const ssize_t count = vm_readv({&local, 1}, {&remote, 1});
            if (count < 0) give_up_vm_readv(static_cast<int>(-count));
            done += std::max<ssize_t>(count, 0);
            if (count != static_cast<ssize_t>(local.iov_len)) break;
        }
        confirm_same_program();
        return done;
    }

    std::size_t read_by_file(Address address, std::span<std::byte> into) const {
        std::size_t done = 0;
        while (done < into.size()) {
            const std::size_t wanted = std::min(into.size() - done, largest_transfer);
            const ssize_t count =
                pread(mem.get(), into.data() + done, wanted, static_cast<off_t>(address + done));
            if (count == 0) throw gone();
            if (count < 0 && errno == EIO) break;
            if (count < 0) throw Error::from_errno(errno, "cannot read another process's memory");
            done += count;
            if (static_cast<std::size_t>(count) != wanted) break;
        }
        return done;
    }

    std::size_t read_by_ptrace(Address address, std::span<std::byte> into) {
        confirm_same_program();
        find_live_thread();
        const std::size_t count = os::stop_and_peek(Tid(thread), address, into);
        confirm_same_program();
        return count;
    }

    /// For what process_vm_readv has left: protected pages, or everything if it is refused.
    std::size_t read_rest(Address address, std::span<std::byte> into) {
        if (into.empty() || method == Method::vm_readv) return 0;
        if (mem && method != Method::ptrace) return read_by_file(address, into);
        return vm_readv_works ? 0 : read_by_ptrace(address, into);
    }

    /// Reads the leading pieces with one call, and returns how many it has dealt with: at least one.
    std::size_t read_batch(std::span<Piece> pieces) {
        std::vector<iovec> local;
        std::vector<iovec> remote;
        std::size_t total = 0;
        for (const Piece& piece : pieces.first(std::min<std::size_t>(pieces.size(), IOV_MAX))) {
            total += piece.into.size();
            if (total > largest_transfer) break;
            local.push_back({piece.into.data(), piece.into.size()});
            remote.push_back({reinterpret_cast<void*>(piece.address), piece.into.size()});
        }
        const ssize_t count = vm_readv(local, remote);
        if (count < 0) give_up_vm_readv(static_cast<int>(-count));
        auto left = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
        for (std::size_t index = 0; index < local.size(); ++index) {
            Piece& piece = pieces[index];
            piece.count = std::min(left, piece.into.size());
            left -= piece.count;
            if (piece.count == piece.into.size()) continue;
            const Address rest = piece.address + piece.count;
            piece.count += read_rest(rest, within_user_memory(rest, piece.into.subspan(piece.count)));
            return index + 1;
        }
        return local.size();
    }
};

ProcessMemory::ProcessMemory(Pid pid, Method method) : state_(std::make_unique<State>()) {
    State& state = *state_;
    state.pid = os::process_of(Tid(pid.value)).value_or(pid);
    state.method = method;
    const auto live = os::live_thread_of(state.pid);
    if (!live) throw os::no_such_process(pid);
    state.thread = live->value;

    const int file_error = state.open_files();
    if (!state.mem && (!state.maps || method == Method::proc_mem))
        throw os::explain_read_refusal(file_error, Tid(state.thread));
    state.vm_readv_works = method == Method::automatic || method == Method::vm_readv;
    // Find a refusal now rather than at the first read.
    std::byte probe{};
    if (!state.mem || method != Method::automatic) read_some(0, {&probe, 1});
}

ProcessMemory::ProcessMemory(ProcessMemory&&) noexcept = default;
ProcessMemory& ProcessMemory::operator=(ProcessMemory&&) noexcept = default;
ProcessMemory::~ProcessMemory() = default;

std::size_t ProcessMemory::read_some(Address address, std::span<std::byte> into) {
    State& state = *state_;
    into = within_user_memory(address, into);
    const bool file_is_faster =
        state.method == Method::automatic && state.mem && into.size() <= largest_file_read;
    const std::size_t done =
        state.vm_readv_works && !file_is_faster ? state.read_by_vm_readv(address, into) : 0;
    return done + state.read_rest(address + done, into.subspan(done));
}

void ProcessMemory::read_scattered(std::span<Piece> pieces) {
    while (!pieces.empty()) {
        Piece& first = pieces.front();
        std::size_t taken = 1;
        if (state_->vm_readv_works && first.into.size() <= largest_transfer)
            taken = state_->read_batch(pieces);
        else
            first.count = read_some(first.address, first.into);
        pieces = pieces.subspan(taken);
    }
    state_->confirm_same_program();
}

}  // namespace trapline
