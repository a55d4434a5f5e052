// Which cells of a process get the debug registers. It decides, and changes nothing in the process.
#pragma once

#include <map>
#include <memory>
#include <random>
#include <vector>

#include "watch/cell.hpp"

namespace trapline::watch {

class Plan {
public:
    struct Rules {
        /// Can a register serve a guard now and data later? Not if ptrace has the one and perf the other:
        /// neither gives a register back.
        bool one_owner = false;
        /// What does not fit is sampled, rather than covered by page protection.
        bool sample = false;
    };

    /// What has still to be done to the process.
    struct Changes {
        struct Protection {
            Range range;
            Access access = Access::write;
            bool added = false;
        };

        bool all_threads = false;  ///< The slots of every thread may differ, or else only those of `threads`.
        std::vector<Tid> threads;
        std::vector<Protection> pages;
        bool left_out_threads = false;  ///< A local is no longer covered in threads other than its own.
    };

    Plan() = default;
    explicit Plan(Rules rules) noexcept : rules_(rules) {}

    /// The plan of a process that `creator` has forked: copies of the cells, with the same ids.
    Plan forked(Tid creator, Tid child) const;

    /// Throws `Error` for a cell that nothing can cover.
    Cell& add(Cell cell);
    /// Adds them in the order that makes the best use of the registers.
    std::vector<Cell::Id> add_all(std::vector<Cell> cells);
    void remove(Cell::Id id);
    Cell* find(Cell::Id id) const;

    /// Moves the spare registers to other parts of the sampled cells. Returns the share of them covered.
    double rotate(std::mt19937_64 random);

    bool uses_pages() const noexcept { return !small_on_pages_.empty() || !large_on_pages_.empty(); }
    bool samples() const noexcept { return !sampled_.empty(); }

    /// The thread's slots for cells of that role or, with `one_owner`, for all. Those that start at the
    /// same address are merged, since the address is all that a trap tells.
    std::vector<arch::Slot> slots(Tid thread, Cell::Role role) const;

    template <typename Visit>
    void for_each_in_registers(Tid thread, Visit visit) const {
        for (const auto& cell : shared_) visit(cell);
        if (const auto found = owned_.find(thread); found != owned_.end())
            for (const auto& cell : found->second) visit(cell);
    }

    std::vector<std::shared_ptr<Cell>> in_registers() const;
    std::vector<std::shared_ptr<Cell>> on_pages(Range range) const;

    Changes take_changes() noexcept { return std::exchange(changes_, {}); }

private:
    using Cells = std::vector<std::shared_ptr<Cell>>;

    bool fits(Tid thread, const Cell* candidate) const;
    bool fits_everywhere(const Cell& candidate) const;
    bool try_registers(const std::shared_ptr<Cell>& cell);
    void confine_locals();
    void overflow(const std::shared_ptr<Cell>& cell);
    void enter(const std::shared_ptr<Cell>& cell);
    void leave(const Cell& cell);

    Rules rules_;
    Cell::Id last_id_ = 0;
    std::map<Cell::Id, std::shared_ptr<Cell>> cells_;
    Cells shared_;                ///< In the registers of every thread.
    std::map<Tid, Cells> owned_;  ///< In the registers of one.
    std::multimap<Address, std::shared_ptr<Cell>> small_on_pages_;
    Cells large_on_pages_;
    Cells sampled_;
    std::vector<Cell::Id> samples_;
    /// The most registers that each role has taken in any thread.
    std::size_t most_for_data_ = 0;
    std::size_t most_for_guards_ = 0;
    Changes changes_;
};

}  // namespace trapline::watch
