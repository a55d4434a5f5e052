#include "repeat/inputs.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>

#include <algorithm>
#include <cstring>

#include "arch/dataflow.hpp"
#include "os/clock.hpp"
#include "repeat/layout.hpp"

namespace trapline::repeat {
namespace {

bool is_among(long number, std::initializer_list<long> numbers) {
    return std::ranges::count(numbers, number) != 0;
}

/// The system call `time`, which not every processor has.
#ifdef SYS_time
constexpr long time_syscall = SYS_time;
#else
constexpr long time_syscall = SYS_gettimeofday;
#endif

bool reads_clock(long number) {
    return is_among(number, {SYS_clock_gettime, SYS_gettimeofday, time_syscall, SYS_times, SYS_getrusage});
}

/// Does it change only the calling process, in a way that its reply would not?
bool changes_own_process(const trace::SystemCall& call) {
    if (call.number == SYS_mmap) return (call.arguments[3] & (MAP_ANONYMOUS | MAP_SHARED)) == MAP_ANONYMOUS;
    return is_among(call.number, {SYS_brk, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise,
                                  SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack, SYS_rt_sigreturn});
}

/// Moves the time that a `timespec` or a `timeval` holds.
void set_back(std::string& bytes, std::uint64_t by_ns, std::uint64_t unit_ns) {
    std::array<std::uint64_t, 2> parts{};
    if (bytes.size() != sizeof parts) return;
    std::memcpy(parts.data(), bytes.data(), sizeof parts);
    const std::uint64_t time_ns = parts[0] * 1'000'000'000 + parts[1] * unit_ns - by_ns;
    parts = {time_ns / 1'000'000'000, time_ns % 1'000'000'000 / unit_ns};
    std::memcpy(bytes.data(), parts.data(), sizeof parts);
}

}  // namespace

bool Recorded::has_threads() const {
    return std::ranges::any_of(
        ids, [](const auto& each) { return each.second.first.value != each.second.second.value; });
}

Inputs::Inputs(trace::Tracer& tracer, const Launcher& launcher, Recorded& recorded, Role role)
    : tracer_(tracer),
      launcher_(launcher),
      recorded_(recorded),
      role_(role),
      began_ns_(os::now_ns(CLOCK_REALTIME)) {
    if (role == Role::first) recorded.wall_time_ns = began_ns_;
    if (role == Role::baseline) recorded.clock = {};
}

void Inputs::replay_all(const Journal& journal, Journal::Cursor cursor) {
    replaying_ = &journal;
    cursor_ = std::move(cursor);
}

bool Inputs::can_replay(const trace::SystemCall& call, Memory& memory) {
    return changes_own_process(call) ||
           (call.number != SYS_mmap && call.number != SYS_shmat && has_known_footprint(call, memory));
}

void Inputs::on_birth(const ThreadKey& key, Pid pid, Tid thread) {
    if (role_ == Role::first) recorded_.ids[key] = {pid, thread};
    if (const auto first = recorded_.ids.find(key); first != recorded_.ids.end())
        first_pids_.try_emplace(pid, first->second.first);
}

void Inputs::on_exec(const ThreadKey& key, const trace::Stop& stop) {
    if (!arch::knows_dataflow(arch::abi_of(stop.registers))) return;
    InitialStack stack(tracer_, stop.tid);
    if (role_ == Role::first)
        return recorded_.inputs.add({key, SYS_execve}, {.buffers = {stack.random_bytes()}});
    if (const auto reply = recorded_.inputs.take({key, SYS_execve}, cursor_))
        stack.set_random_bytes(reply->buffers.front());
    if (recorded_.pins.time_and_pids) stack.hide_vdso();
    if (recorded_.pins.layout != 0) stack.shift_layout(recorded_.pins.layout);
}

bool Inputs::is_input(const trace::Stop& stop, Memory& memory) const {
    const trace::SystemCall& call = stop.syscall;
    return call.number == SYS_getrandom ||
           (is_among(call.number, {SYS_read, SYS_readv, SYS_pread64, SYS_recvfrom, SYS_recvmsg, SYS_fstat,
                                   SYS_newfstatat, SYS_statx, SYS_ioctl, SYS_lseek}) &&
            launcher_.is_stream(stop.tid, call.arguments[0]) && has_known_footprint(call, memory));
}

std::optional<Reply> Inputs::replayed(const ThreadKey& key, const trace::Stop& stop, Memory& memory) {
    const trace::SystemCall& call = stop.syscall;
    if (replaying_ != nullptr) {
        if (changes_own_process(call) || call.number == SYS_tgkill) return {};
        return replaying_->take({{}, call.number}, cursor_).value_or(Reply{-ENOSYS});
    }
    if (is_input(stop, memory)) return recorded_.inputs.take({key, call.number}, cursor_);
    // The program may have opened the terminal by its name.
    if (call.number == SYS_write && launcher_.is_stream(stop.tid, call.arguments[0]))
        return Reply{static_cast<std::int64_t>(call.arguments[2])};
    if (!recorded_.pins.time_and_pids) return {};
    if (call.number == SYS_getpid && first_pids_.contains(stop.pid))
        return Reply{first_pids_.at(stop.pid).value};
    return role_ == Role::rerun && reads_clock(call.number)
               ? recorded_.clock.take({key, call.number}, cursor_)
               : std::nullopt;
}

/// A process that has been told another's pid must not send its signals there.
void Inputs::redirect_signal(const trace::Stop& stop) {
    trace::SystemCall call = stop.syscall;
    if (replaying_ != nullptr) {
        call.arguments[0] = call.arguments[1] = stop.pid.value;
    } else {
        const auto named = static_cast<int>(call.arguments[0]);
        const auto meant = std::ranges::find_if(
            first_pids_, [&](const auto& each) { return each.second.value == std::abs(named); });
        if (!recorded_.pins.time_and_pids || meant == first_pids_.end()) return;
        call.arguments[0] = named < 0 ? -meant->first.value : meant->first.value;
    }
    tracer_.syscalls().substitute(stop.tid, call);
}

void Inputs::on_syscall_entry(const ThreadKey& key, const trace::Stop& stop, Memory& memory) {
    if (role_ == Role::first) return;
    if (auto reply = replayed(key, stop, memory)) {
        owed_[stop.tid] = std::move(*reply);
        tracer_.syscalls().substitute(stop.tid, trace::SystemCall{.number = SYS_getppid});
    } else if (is_among(stop.syscall.number,
                        {SYS_kill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo})) {
        redirect_signal(stop);
    }
}

/// The wall clock starts where it did in the first run, so that a seed made of the time is likely to be the
/// same.
void Inputs::record_clock(const ThreadKey& key, trace::Stop& stop, Memory& memory) {
    trace::SystemCall& call = stop.syscall;
    const std::uint64_t lag_ns = began_ns_ - recorded_.wall_time_ns;
    Reply reply = reply_to(call, memory);
    const bool is_wall_clock =
        call.arguments[0] == CLOCK_REALTIME || call.arguments[0] == CLOCK_REALTIME_COARSE;
    if (call.number == SYS_gettimeofday || (call.number == SYS_clock_gettime && is_wall_clock)) {
        if (!reply.buffers.empty())
            set_back(reply.buffers.front(), lag_ns, call.number == SYS_gettimeofday ? 1000 : 1);
    } else if (call.number == time_syscall) {
        reply.result = static_cast<std::int64_t>((os::now_ns(CLOCK_REALTIME) - lag_ns) / 1'000'000'000);
        for (std::string& bytes : reply.buffers)
            bytes.assign(reinterpret_cast<const char*>(&reply.result), sizeof reply.result);
    }
    give_reply(stop.tid, call, reply, memory);
    call.result = reply.result;
    recorded_.clock.add({key, call.number}, reply);
}

void Inputs::on_syscall_exit(const ThreadKey& key, trace::Stop& stop, Memory& memory, bool is_subject) {
    trace::SystemCall& call = stop.syscall;
    if (const auto owed = owed_.extract(stop.tid)) {
        give_reply(stop.tid, call, owed.mapped(), memory);
        call.result = owed.mapped().result;
    }
    if (trace::asks_for_restart(call.result)) return;
    if (role_ == Role::first && call.result != -EINTR && is_input(stop, memory))
        recorded_.inputs.add({key, call.number}, reply_to(call, memory));
    if (role_ == Role::baseline && recorded_.pins.time_and_pids && reads_clock(call.number))
        record_clock(key, stop, memory);
    if (recording_ != nullptr && is_subject && !changes_own_process(call))
        recording_->add({{}, call.resumes >= 0 ? call.resumes : call.number}, reply_to(call, memory));
}

}  // namespace trapline::repeat
