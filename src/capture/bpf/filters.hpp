// Setting the filters that trap.bpf.c applies in the kernel.
#pragma once

#include <optional>
#include <span>

#include "capture/bpf/shared.h"
#include "capture/engine.hpp"

namespace trapline::capture {

/// Leaves out the tests that do not fit.
TraplinePrecondition kernel_form_of(const arch::Precondition& precondition) noexcept;

class BpfFilters final : public TrapFilter {
public:
    explicit BpfFilters(TraplineControl& control) noexcept : control_(control) {}

    /// A slot that stays filtered keeps its history. Filters that do not fit are left out.
    void set(std::span<const Filter> filters) noexcept override;

    /// Has each process's next trap delivered: memory may have changed while nothing watched it.
    void distrust() noexcept;

    std::optional<std::uint64_t> last_word(Pid pid, Address slot) const noexcept override;
    std::uint64_t doubtful_skips() const noexcept override;

    /// Frees the histories of `pid` if the process has ended.
    void release_if_ended(Pid pid);

private:
    TraplineHistory* history(std::size_t index, Pid pid) const noexcept;

    TraplineControl& control_;
};

}  // namespace trapline::capture
