// The tables that trampolines look in, and what each label in their logs stands for.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "patch/stack_trees.hpp"
#include "resolve/watched_range.hpp"
#include "resolve/write_sum.hpp"

namespace trapline::patch {

/// One instruction, and one address at which it has written watched memory.
struct Writer {
    Range site;
    Range operand;
    Access access = Access::write;
    std::shared_ptr<const std::string> text;

    std::pair<Address, Address> key() const noexcept { return {site.begin, operand.begin}; }
};

/// The bytes that one watch has in one aligned word.
struct WatchedWord {
    std::shared_ptr<resolve::WatchedRange> watched;
    Address address = 0;
    std::uint64_t mask = 0;
};

/// What the log's reader needs for each entry.
struct Label {
    resolve::ValueInWord value;
    std::uint8_t word = 0;     ///< In `Catalogue::words`.
    bool is_rejected = false;  ///< It is no hit.
};

/// Everything may be added to while the program runs.
class Catalogue {
public:
    static constexpr std::size_t most_words = 64;

    /// The rest of what a label stands for.
    struct Origin {
        const Writer* writer = nullptr;
        KnownStack stack;
        Stack named;  ///< Empty until it is needed.
    };

    Catalogue(SharedMemory& shared, StackTrees& trees)
        : shared_(shared), trees_(trees), labels_(1), origins_(1) {}

    bool knows(const Writer& writer) const { return targets_.contains(writer.key()); }
    /// Returns what `arch::WritePlan::targets` is to be. `condition` may be null. Throws `Obstacle`.
    Address add(const Writer& writer, const std::shared_ptr<resolve::WatchedRange>& watched,
                const expr::Bound* condition, const arch::PageAlias& page, Address probe);
    /// From now on a write by that known writer with that stack takes no trap, if a trampoline can tell.
    void add_stack(const Writer& writer, const KnownStack& stack, debuginfo::AddressSpace& space);
    /// Does a write with any stack take no trap?
    bool takes_every_stack(const Writer& writer) const;

    std::span<const Label> labels() const noexcept { return labels_; }
    Origin& origin(std::uint32_t label) { return origins_.at(label); }
    const std::vector<WatchedWord>& words() const noexcept { return words_; }

private:
    struct Target {
        Writer writer;
        Label label;
        StackTrees::Tree stacks;
    };

    std::uint8_t index_of(const WatchedWord& word);
    std::uint32_t add_label(Label label, Origin origin);

    SharedMemory& shared_;
    StackTrees& trees_;
    std::map<std::pair<Address, Address>, Target> targets_;
    /// For each instruction: the field that holds its latest target, and the address of that target.
    std::map<Address, std::pair<Address*, Address>> first_targets_;
    std::vector<Label> labels_;  ///< No entry has label 0.
    std::deque<Origin> origins_;
    std::vector<WatchedWord> words_;
};

}  // namespace trapline::patch
