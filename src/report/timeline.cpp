#include "report/timeline.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "select/values.hpp"

namespace trapline::report {
namespace {

/// New minus old, if a double holds that exactly.
double change_of(const Hit& hit) {
    select::Sum sum;
    sum.add_change(hit);
    return exact_number(sum.total());
}

/// False if `cell` starts a new slice.
bool append_cell(std::vector<Timeline::Cell>& cells, const Timeline::Cell& cell) {
    if (cells.empty() || cells.back().slice != cell.slice) {
        cells.push_back(cell);
        return false;
    }
    Timeline::Cell& last = cells.back();
    last.count += cell.count;
    last.low = std::fmin(last.low, cell.low);
    last.high = std::fmax(last.high, cell.high);
    last.net += cell.net;
    return true;
}

}  // namespace

double exact_number(const Value& value) {
    const double number = select::as_number(value).value_or(NAN);
    return std::holds_alternative<double>(value) || std::abs(number) < 0x1p53 ? number : NAN;
}

void Timeline::add(std::size_t series, std::uint64_t time_ns, const Hit& hit) {
    constexpr std::size_t most_cells = 30'000;
    constexpr std::size_t most_cells_for_each_series = 16;
    if (series == series_.size()) series_.emplace_back();
    const double value = select::as_number(hit.new_value).value_or(NAN);
    cell_count_ += !append_cell(series_[series], {time_ns >> slice_bits_, 1, value, value, change_of(hit)});
    while (cell_count_ > most_cells + most_cells_for_each_series * series_.size()) widen();
}

void Timeline::widen() {
    ++slice_bits_;
    cell_count_ = 0;
    for (std::vector<Cell>& cells : series_) {
        std::vector<Cell> narrow = std::exchange(cells, {});
        std::stable_sort(narrow.begin(), narrow.end(),
                         [](const Cell& one, const Cell& other) { return one.slice < other.slice; });
        for (Cell& cell : narrow) {
            cell.slice /= 2;
            append_cell(cells, cell);
        }
        cell_count_ += cells.size();
    }
}

void ValueNames::add(const Hit& hit) {
    constexpr std::size_t most_names = 256;
    const auto note = [this](std::int64_t number, std::string_view name) {
        if (names_.size() < most_names || names_.contains(number))
            has_conflict_ |= names_.try_emplace(number, name).first->second != name;
    };
    if (path_.empty()) path_ = hit.path;
    has_several_paths_ |= hit.path != path_;
    if (const auto* enumerator = std::get_if<Enumerator>(&hit.new_value))
        note(enumerator->number, enumerator->name);
    else if (const auto* truth = std::get_if<bool>(&hit.new_value))
        note(*truth ? 1 : 0, *truth ? "true" : "false");
    else
        has_plain_numbers_ |= select::as_number(hit.new_value).has_value();
}

ValueNames::Names ValueNames::names() const {
    return has_conflict_ || (has_several_paths_ && has_plain_numbers_) ? Names() : names_;
}

void HitSample::add(const Hit& hit, std::size_t series, std::uint64_t rank) {
    constexpr std::size_t most_spaced = 5'000;
    constexpr std::size_t most_latest = 200;
    constexpr std::size_t most_for_each_writer = 50;
    constexpr std::size_t most_pinned = 10'000;  // Past this, only a writer's very first hit.

    const std::size_t slot = seen_++ % most_latest;
    if (slot == latest_.size()) latest_.emplace_back();
    Entry& entry = latest_[slot];
    entry.number = seen_;
    entry.series = series;
    entry.is_pinned = rank < (pinned_ < most_pinned ? most_for_each_writer : 1);
    entry.hit = hit;

    // Tripling, not doubling: programs often repeat themselves in powers of two, and one phase would be all
    // we saw.
    const auto is_spare = [this](const Entry& each) { return !each.is_pinned && each.number % stride_ != 0; };
    if (is_spare(entry)) return;
    kept_.push_back(entry);
    kept_.back().hit.stack = {};
    pinned_ += entry.is_pinned;
    if (kept_.size() - pinned_ <= most_spaced) return;
    stride_ *= 3;
    std::erase_if(kept_, is_spare);
}

std::vector<HitSample::Entry> HitSample::finish() {
    std::erase_if(kept_, [this](const Entry& each) { return each.number + latest_.size() > seen_; });
    if (!latest_.empty())
        std::rotate(latest_.begin(), latest_.begin() + seen_ % latest_.size(), latest_.end());
    kept_.insert(kept_.end(), latest_.begin(), latest_.end());
    return std::move(kept_);
}

}  // namespace trapline::report
