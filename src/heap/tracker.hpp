// Following a traced program's allocators, with breakpoints where their calls begin and return.
#pragma once

#include "base/codes.hpp"
#include "control/controller.hpp"
#include "control/hook_owner.hpp"
#include "heap/allocators.hpp"
#include "stacks/stack_service.hpp"

namespace trapline::heap {

/// It is told of changes while the thread that makes them is stopped, unless `--patch` has logged the call.
class Listener {
public:
    /// The table is about to change for these bytes.
    virtual void before_change(control::Process& /*process*/, Range /*bytes*/) {}
    /// The block has just been allocated or, if it says so, freed or moved. Another thread may have been
    /// given the bytes of a moved one by now, so it need not be in the table.
    virtual void on_change(control::Process& /*process*/, const BlockPointer& /*block*/) {}
    /// For a block of unknown size: the end of the object at `pointer`, as far as the listener knows it.
    virtual Address known_end(control::Process& /*process*/, Address pointer) { return pointer; }
    /// The bytes whose blocks it must be told of at once. Of the others it may be told late, or not at all.
    virtual std::vector<Range> urgent_bytes(control::Process& /*process*/) { return {{0, ~Address{0}}}; }
    /// The table may be wrong from now on.
    virtual void on_gap(Code /*code*/, const std::string& /*reason*/) {}

protected:
    ~Listener() = default;
};

/// Keeps a `BlockTable` for each process that it is started in, and for their forks. Each call of an
/// allocator stops its thread twice. A block counts as freed from the entry of that call, and as allocated
/// from the return, so that no other thread can be given it in between.
class Tracker final : control::Observer, control::HookOwner {
public:
    Tracker(control::Controller& controller, stacks::StackService& stacks, std::vector<Pool> pools,
            Listener& listener);

    /// For a followed process, until its exec. `has_run` says that it may have blocks already.
    void start(const control::Paused& paused, bool has_run);

    /// `Listener::known_end` may have grown for `pointer`.
    void review_size(control::Process& process, Address pointer);

    /// Both are null for a process that is not tracked.
    static const BlockTable* blocks(const control::Process& process) noexcept;
    static const Allocators* allocators(const control::Process& process) noexcept;

    /// Was the thread inside an allocator at that time? Holds for any access that `Controller::hold` has yet
    /// to resolve. `stack` is the thread's at that time.
    static bool was_in_allocator(const control::Process& process, Tid thread, std::uint64_t time_ns,
                                 const Stack& stack);

private:
    struct OpenCall;
    struct State;

    control::Needs needs(control::Process& process) override;
    void on_stop(const trace::Stop& stop) override;
    void after_stop(const trace::Stop& stop) override;
    bool prepare_to_leave(control::Process& process) override;
    void on_leave(control::Process& process, std::string_view hazard) override;

    // For `--patch` (logged_calls.cpp)
    static std::optional<arch::Hook> hook_for(const Allocators& allocators, const Function& function);
    static arch::Hook hook_for_returns(const Function& function);
    std::vector<Range> wanted_ranges(control::Process& process) override;
    bool could_be_logged_release(control::Process& process, const OpenCall& call);
    bool has_open_call(control::Process& process, Tid thread) override;
    void adopt_call(control::Process& process, Tid thread, const debuginfo::RawStack& stack,
                    std::uint64_t size) override;
    void drop_spare_breakpoints(control::Process& process) override;
    void on_logged_call(control::Process& process, const control::LoggedCall& logged) override;

    void find_allocators(const control::Paused& paused, bool is_loaded);
    void set_breakpoints(const control::Paused& paused);
    void add_breakpoint(const control::Paused& paused, std::map<Address, control::Change>& set,
                        Address address, std::optional<arch::Hook> hook = {});
    void await_return(control::Process& process, OpenCall call);

    void on_entry(control::Process& process, const trace::Stop& stop, const Function& function);
    void on_return_address(control::Process& process, const trace::Stop& stop);
    void on_return(control::Process& process, const OpenCall& call, std::uint64_t result,
                   std::uint64_t time_ns);

    /// The block in use that a call is given; null if there is none.
    BlockPointer block_given(control::Process& process, const OpenCall& call);
    BlockPointer older_block(control::Process& process, const OpenCall& call, Address pointer);
    Range likely_extent(control::Process& process, Range least, Layer layer);
    void allocate(control::Process& process, const OpenCall& call, Address address, std::uint64_t time_ns);
    void resize(control::Process& process, const Block& block, std::uint64_t size, bool is_asked_for);
    void release(control::Process& process, const Block& block, const Call& call,
                 std::optional<Address> moved_to = {});
    void forget(control::Process& process, Range unmapped);

    control::Controller& controller_;
    stacks::StackService& stacks_;
    const std::vector<Pool> pools_;
    Listener& listener_;
    std::uint64_t blocks_seen_ = 0;
    control::Controller::Subscription subscription_ = controller_.subscribe(*this);
};

}  // namespace trapline::heap
