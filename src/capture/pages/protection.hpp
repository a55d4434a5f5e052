// The source that covers any amount of memory, by taking away access to its pages.
#pragma once

#include "capture/source.hpp"
#include "control/controller.hpp"

namespace trapline::capture {

struct SpaceContext;

/// Delivers one `MemoryAccess` with `TouchedRanges` for each instruction or system call that touches a
/// protected page, once it is done. The program notices nothing: its own faults, system calls and protections
/// work as they would. A forked child inherits its parent's cover, and a new program has none.
///
/// The protection is a `control::Change`, so it is undone when the controller leaves the process, and when
/// this is destroyed. If handling a stop throws, that process's pages get their own protection back
/// before the exception goes on, and the program sees neither our fault nor a failed system call.
class PageProtection final : public Source, private control::Observer {
public:
    /// The most bytes that one call of `cover` takes.
    static constexpr std::uint64_t largest_range = std::uint64_t{4} << 30;

    /// Subscribes to `controller`. Make it before any observer that calls `cover`, so that it sees each stop
    /// first. `on_syscall_stops` is told why a process must stop at each system call, and what would avoid
    /// that.
    PageProtection(
        control::Controller& controller, EventSink& sink,
        std::function<void(const std::string& cause, const std::string& remedy)> on_syscall_stops = {});
    ~PageProtection() override;

    /// Captures that access to `range` from now on, or from when it is mapped. Ranges may overlap and repeat.
    /// Throws `Error` for one that cannot be covered.
    void cover(const control::Paused& paused, Range range, Access access);

    /// Undoes one `cover` with the same arguments. The pages may stay protected until they are next touched,
    /// so the process stays traced even when nothing is covered.
    static void uncover(control::Process& process, Range range, Access access);

    /// A userfaultfd needs one debug register in each thread. Returns whether it may need one in `process`,
    /// which it never does once others have `taken` them all.
    bool reserve_register(control::Process& process, std::size_t taken);

    /// Reports the changes to covered pages that no access explains, as far as `KnownContents` keeps copies.
    void look_for_unseen();

private:
    control::Needs needs(control::Process& process) override;
    void on_stop(const trace::Stop& stop) override;
    void after_stop(const trace::Stop& stop) override;
    void on_leave(control::Process& process, std::string_view hazard) override;

    void admit_peer(const trace::Stop& entry);

    control::Controller& controller_;
    std::shared_ptr<SpaceContext> context_;
    control::Controller::Subscription subscription_;
};

}  // namespace trapline::capture
