// All that page protection keeps about one address space, and which of its parts handles each stop.
#pragma once

#include <functional>

#include "capture/pages/userfault_handler.hpp"
#include "control/controller.hpp"

namespace trapline::capture {

/// What the address spaces of one run have in common.
struct SpaceContext {
    control::Controller& controller;
    /// Is told why a process must stop at its system calls, and what would avoid that.
    std::function<void(const std::string& cause, const std::string& remedy)> on_syscall_stops;
    bool has_spare_register = true;
    KnownContents::SharedPages shared_pages;
};

/// Does a process with these mappings use io_uring or asynchronous I/O?
bool uses_asynchronous_io(std::span<const os::Mapping> mappings);

/// The pages are protected by a userfaultfd until there is an obstacle to that, and from then on by keys or
/// `mprotect`. The processes that share the memory, after vfork, share this.
class SpaceState final : public control::ProcessData,
                         public std::enable_shared_from_this<SpaceState>,
                         private EventSink {
public:
    SpaceState(std::shared_ptr<SpaceContext> context, EventSink* sink, Pid pid)
        : context_(std::move(context)), sink_(sink), space_(context_->controller.tracer(), *this, pid) {}

    /// Null if `process` has no protected pages.
    static SpaceState* of(const control::Process* process);

    /// From now on the controller calls `undo` as it leaves.
    void record_change(const control::Paused& paused);
    /// For a process that was running before we came, before its first cover. Its threads must be stopped.
    void start(Access access);
    /// For a child that `parent` has just forked, and that has its protections.
    void inherit(SpaceState& parent, const trace::Stop& birth);
    void add_thread(const trace::Stop& birth);
    /// `pid` has ended or run another program, and `heir` goes on with the memory, as the parent of a vfork.
    void hand_over(Pid pid, Pid heir);

    void cover(Range range, Access access);
    void uncover(Range range, Access access);

    bool has_userfaultfd() const noexcept { return space_.has_userfaultfd(); }
    bool has_keys() const noexcept { return space_.has_keys(); }
    bool may_take_keys() { return space_.may_take_keys(); }
    bool is_shared(Range range) const { return space_.plan.is_shared(range); }
    void forgo_userfaultfd(Obstacle obstacle);
    control::Needs needs() const noexcept {
        return {.lifecycle = true, .traps = stops_at_syscalls_, .syscalls = stops_at_syscalls_};
    }

    void on_stop(arch::Decoder& decoder, const trace::Stop& stop);
    /// `on_stop` has thrown. The threads may run again before the controller can leave, so the protection
    /// must end now. The scratch mappings stay until `undo`, since other system calls may be using them.
    void recover(const trace::Stop& stop);

    /// Runs the `process_vm_readv` or `process_vm_writev` at whose entry `caller` stands, with these buffers
    /// of ours open.
    void admit(Tid caller, std::span<const arch::SyscallBuffer> buffers);
    /// Reports the changes to `range` that no access explains.
    void look_for_unseen(Range range = all_memory);

    void stop_reporting() noexcept { sink_ = nullptr; }
    /// Puts every protection back, and finishes or undoes whatever is in progress.
    void undo(Pid user);

private:
    void heed_obstacle();
    void close_userfaultfd();
    void enforce(Range range);
    void on_signal_or_syscall(arch::Decoder& decoder, const trace::Stop& stop);
    void take_waiting_stops(Tid tid);

    void on_event(const Event& event) override;
    void on_gap(Code code, const std::string& reason) override;
    void on_unseen(Pid pid, Address address, std::span<const std::byte> before,
                   std::span<const std::byte> after) override;
    bool needs_threads_held(Pid pid) override { return sink_ != nullptr && sink_->needs_threads_held(pid); }

    std::shared_ptr<SpaceContext> context_;
    EventSink* sink_;
    ProtectedSpace space_;
    KnownContents contents_{space_, context_->shared_pages};
    ThreadAreas areas_{space_};
    SyscallInterposer interposer_{space_, areas_};
    UserfaultHandler userfaults_{space_, contents_, areas_, interposer_};
    bool stops_at_syscalls_ = false;
    control::Change change_;  ///< Last, since destroying it calls `undo`.
};

}  // namespace trapline::capture
