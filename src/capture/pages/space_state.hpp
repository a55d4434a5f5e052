// All that page protection keeps about one address space, and which of its parts handles each stop.
#pragma once

#include "capture/pages/contents.hpp"
#include "capture/pages/syscalls.hpp"
#include "control/process.hpp"

namespace trapline::capture {

/// What the address spaces of one run have in common.
struct SpaceContext {
    trace::Tracer& tracer;
    KnownContents::SharedPages shared_pages;
};

/// The processes that share the memory, after vfork, share this.
class SpaceState final : public control::ProcessData,
                         public std::enable_shared_from_this<SpaceState>,
                         private EventSink {
public:
    SpaceState(std::shared_ptr<SpaceContext> context, EventSink* sink, Pid pid)
        : context_(std::move(context)), sink_(sink), space_(context_->tracer, *this, pid) {}

    /// Null if `process` has no protected pages.
    static SpaceState* of(const control::Process* process);

    /// From now on the controller calls `undo` as it leaves.
    void record_change(const control::Paused& paused);
    /// For a process that was running before we came. Its threads must be stopped.
    void learn(std::span<const os::Mapping> mappings);
    /// For a child that `parent` has just forked, and that has its protections.
    void inherit(SpaceState& parent, const trace::Stop& birth);
    void add_thread(Tid tid) { areas_.add(tid); }
    /// `pid` has ended or run another program, and `heir` goes on with the memory, as the parent of a vfork.
    void hand_over(Pid pid, Pid heir);

    void cover(Range range, Access access);
    void uncover(Range range, Access access);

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
    control::Change change_;  ///< Last, since destroying it calls `undo`.
};

}  // namespace trapline::capture
