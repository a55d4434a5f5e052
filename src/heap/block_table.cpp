#include "heap/block_table.hpp"

#include <algorithm>
#include <set>
#include <tuple>

namespace trapline::heap {

const BlockTable::Piece* BlockTable::piece_at(const Pieces& pieces, Address address) {
    const auto after = pieces.upper_bound(address);
    return after != pieces.begin() && address < std::prev(after)->second.end ? &std::prev(after)->second
                                                                             : nullptr;
}

BlockTable::Pieces::const_iterator BlockTable::first_in(const Pieces& pieces, Range range) {
    const auto after = pieces.upper_bound(range.begin);
    return piece_at(pieces, range.begin) != nullptr ? std::prev(after) : after;
}

std::pair<BlockTable::Pieces::iterator, BlockTable::Pieces::iterator> BlockTable::isolate(Pieces& pieces,
                                                                                          Range range) {
    // `after` is the first piece that begins at `cut` or later, and so is the result.
    const auto split = [&](Pieces::iterator after, Address cut) {
        if (after == pieces.begin() || std::prev(after)->second.end <= cut) return after;
        Piece& crossing = std::prev(after)->second;
        const auto rest = pieces.emplace_hint(after, cut, crossing);
        crossing.end = cut;
        return rest;
    };
    const auto first = split(pieces.lower_bound(range.begin), range.begin);
    auto last = first;
    while (last != pieces.end() && last->first < range.end) ++last;
    return {first, split(last, range.end)};
}

const BlockTable::Piece* BlockTable::best_piece_at(Address address) const {
    const auto rank = [](const Block& block) {
        return std::tuple(block.freed ? block.freed->time_ns : UINT64_MAX, ~block.number);
    };
    const Piece* best = nullptr;
    for (const auto& [layer, pieces] : layers_)
        if (const Piece* piece = piece_at(pieces, address);
            piece != nullptr && (best == nullptr || rank(*piece->block) < rank(*best->block)))
            best = piece;
    return best;
}

BlockPointer BlockTable::at(Address address) const {
    const Piece* piece = best_piece_at(address);
    return piece != nullptr ? piece->block : nullptr;
}

BlockPointer BlockTable::at(Address address, Layer layer) const {
    const auto pieces = layers_.find(layer);
    const Piece* piece = pieces != layers_.end() ? piece_at(pieces->second, address) : nullptr;
    return piece != nullptr ? piece->block : nullptr;
}

bool BlockTable::is_unmapped(Address address) const {
    const Piece* piece = best_piece_at(address);
    return piece != nullptr && piece->is_unmapped;
}

BlockPointer BlockTable::before(Address address) const {
    std::optional<Address> nearest;
    for (const auto& [layer, pieces] : layers_)
        if (const auto after = pieces.upper_bound(address); after != pieces.begin())
            nearest = std::max(nearest.value_or(0), std::prev(after)->first);
    return nearest ? at(*nearest) : nullptr;
}

Address BlockTable::next_after(Address address, Layer layer) const {
    const auto pieces = layers_.find(layer);
    if (pieces == layers_.end()) return UINT64_MAX;
    auto next = pieces->second.upper_bound(address);
    while (next != pieces->second.end() && next->second.block->bytes.begin <= address) ++next;
    return next != pieces->second.end() ? next->first : UINT64_MAX;
}

Address BlockTable::end_before(Address address, Layer layer) const {
    const auto pieces = layers_.find(layer);
    if (pieces == layers_.end()) return 0;
    const auto after = pieces->second.lower_bound(address);
    return after != pieces->second.begin() ? std::min(address, std::prev(after)->second.end) : 0;
}

std::vector<BlockPointer> BlockTable::in(Range range) const {
    std::set<Address> boundaries{range.begin};
    for (const auto& [layer, pieces] : layers_)
        for (auto each = first_in(pieces, range); each != pieces.end() && each->first < range.end; ++each)
            boundaries.insert({each->first, each->second.end});
    std::vector<BlockPointer> found;
    std::set<const Block*> seen;
    for (const Address address : boundaries)
        if (const Piece* piece = range.contains(address) ? best_piece_at(address) : nullptr;
            piece != nullptr && !piece->is_unmapped && seen.insert(piece->block.get()).second)
            found.push_back(piece->block);
    return found;
}

void BlockTable::add(const BlockPointer& block, Range extent) {
    for (auto& [layer, pieces] : layers_) {
        if (layer == block->layer) continue;
        const Piece* outer = piece_at(pieces, extent.begin);
        if (outer == nullptr || outer->block->freed || extent.end > outer->end) remove(extent, layer);
    }
    Pieces& pieces = layers_[block->layer];
    const auto [first, last] = isolate(pieces, extent);
    if (first != last && first->first == extent.begin) {
        first->second = {extent.end, block};
        pieces.erase(std::next(first), last);
    } else {
        pieces.emplace_hint(pieces.erase(first, last), extent.begin, Piece{extent.end, block});
    }
}

Range BlockTable::extent_of(const Block& block) const {
    Range extent;
    const auto layer = layers_.find(block.layer);
    if (layer == layers_.end()) return extent;
    const Pieces& pieces = layer->second;
    const Address end = std::max(block.bytes.end, block.bytes.begin + 1);
    for (auto each = pieces.lower_bound(block.bytes.begin); each != pieces.end() && each->first < end; ++each)
        if (each->second.block->number == block.number) extent = {block.bytes.begin, each->second.end};
    return extent;
}

void BlockTable::replace(const BlockPointer& changed) {
    Pieces& pieces = layers_[changed->layer];
    const Address end = std::max(changed->bytes.end, changed->bytes.begin + 1);
    for (auto each = pieces.lower_bound(changed->bytes.begin); each != pieces.end() && each->first < end;
         ++each)
        if (each->second.block->number == changed->number) each->second.block = changed;
}

void BlockTable::remove(Range range, Layer layer) {
    const auto [first, last] = isolate(layers_[layer], range);
    layers_[layer].erase(first, last);
}

bool BlockTable::remove_if(const std::function<bool(const Block&)>& test) {
    std::size_t count = 0;
    for (auto& [layer, pieces] : layers_)
        count += std::erase_if(pieces, [&](const auto& each) { return test(*each.second.block); });
    return count != 0;
}

void BlockTable::set_unmapped(Range range) {
    for (auto& [layer, pieces] : layers_) {
        const auto [first, last] = isolate(pieces, range);
        for (auto each = first; each != last; ++each) each->second.is_unmapped = true;
    }
}

}  // namespace trapline::heap
