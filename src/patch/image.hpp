// All that patching has changed in a process's memory, and how to change it back.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "arch/trampoline.hpp"
#include "control/change.hpp"
#include "control/process.hpp"
#include "patch/code_space.hpp"
#include "patch/shared_memory.hpp"

namespace trapline::patch {

/// The instructions that are copied or moved for a site begin within so many bytes of it.
constexpr std::uint64_t site_reach = 24;

/// What takes a `Remote` throws `Obstacle`. The process is whole after that, and `undo` is still due.
class Image {
public:
    /// An instruction that a jump has replaced.
    struct Site {
        arch::Trampoline::Kind kind{};
        Range frozen;  ///< The instruction, and the bytes after it that the jump uses.
        std::vector<std::byte> original;
        std::vector<std::byte> jump;
        std::uint64_t since_ns = 0;
    };

    /// No jump will borrow a byte at those addresses.
    explicit Image(std::set<Address> keep_clear) noexcept : keep_clear_(std::move(keep_clear)) {}

    /// Maps the shared memory. The other functions but `undo` need this first.
    void open(Remote& remote);
    bool is_open() const noexcept { return shared_ != nullptr; }
    SharedMemory& shared() const noexcept { return *shared_; }

    /// Replaces a private page by shared memory that holds the same, unless it has done so before.
    const arch::PageAlias& alias(Remote& remote, Address page);
    std::vector<Range> aliased_pages() const;
    /// False once the program has unmapped, replaced or moved one of them.
    bool keeps_aliases(Pid pid) const;

    /// Makes the instruction of `plan` jump to a trampoline. It may put back an instruction just before it,
    /// whose jump has used these bytes, unless that is a hook's. It may move the instructions after it.
    void patch(Remote& remote, const control::Paused& paused, const arch::TrampolinePlan& plan);
    /// Returns where it has put that code, which is best `near` that address.
    Address add_code(Remote& remote, Address near, std::span<const std::byte> code);

    const std::map<Address, Site>& sites() const noexcept { return sites_; }
    bool has(Address site, arch::Trampoline::Kind kind) const;
    /// A site whose jump depends on that byte; the one that begins there, if there is one.
    std::optional<Address> site_using(Address address) const;
    /// False once the program has unmapped or replaced patched code.
    bool keeps_jumps(Memory& memory) const;
    /// Also after `undo`. Null if no trampoline holds `address`.
    const arch::Trampoline* trampoline_at(Address address) const;

    /// Is the shared memory mapped in that process?
    bool is_in(Pid pid) const;
    /// These serve the process and its forks alike. No thread may stand in a trampoline for `unmap`.
    void restore_code(Remote& remote) const;
    void restore_pages(Remote& remote) const;
    void unmap(Remote& remote) const;

private:
    bool try_patch(Remote& remote, const control::Paused& paused, arch::TrampolinePlan plan);
    bool try_with_moves(Remote& remote, const control::Paused& paused, const arch::TrampolinePlan& plan,
                        int most_moves);
    void restore_site(Remote& remote, Address site);
    std::set<Address> sites_that_use(Range code) const;
    std::optional<Address> place(Remote& remote, const arch::TrampolinePlan& plan, Range reach, bool may_map);
    std::vector<std::byte> usable_code(Remote& remote, const control::Paused& paused, Range site) const;
    bool is_alias(const os::Mapping& mapping) const;

    std::unique_ptr<SharedMemory> shared_;
    std::vector<Range> mappings_;  ///< But for those of `code_` and `relays_`.
    Address parking_ = 0;          ///< Where the program's own pages wait meanwhile.
    Address spares_ = 0;
    std::vector<std::pair<Address, const arch::PageAlias*>> pages_;  ///< By their index in `shared_`.
    CodeSpace code_;
    CodeSpace relays_;  ///< Apart, so that no trampoline takes the few places that a short jump can reach.
    std::set<Address> keep_clear_;
    std::map<Address, Site> sites_;
    std::map<Address, arch::Trampoline> trampolines_;
};

}  // namespace trapline::patch
