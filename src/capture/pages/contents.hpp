// Noticing that protected pages have changed with no fault, as when another process writes them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "capture/pages/space.hpp"

namespace trapline::capture {

/// What the covered pages of one address space held after the latest access that we have seen.
class KnownContents {
public:
    using Page = std::vector<std::byte>;
    /// By device, inode and offset. The processes that map such a page keep one copy of it up to date
    /// together.
    using SharedPages =
        std::map<std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>, std::weak_ptr<Page>>;

    /// Pages beyond this many bytes are not compared.
    static constexpr std::uint64_t most_bytes = 16 << 20;

    KnownContents(ProtectedSpace& space, SharedPages& shared) : space_(space), shared_(shared) {}

    /// Copies the covered pages of `range` of which there is no copy yet. Returns false if there is no room.
    bool remember(Range range);
    /// Drops the copies of the pages of `range` that are not both covered and mapped.
    void prune(Range range);

    /// Other memory has been mapped at `range`, or none: reports where that differs.
    void renew(Range range);

    /// After an access: reports if the access found other bytes than we knew, and takes in what it wrote.
    void follow(const TouchedRanges& touched);

    /// Reports each page of `range` that has changed, unless a syscall that `is_in_use` may have done that.
    void compare(Range range, const std::function<bool(Range)>& is_in_use);

private:
    const os::Mapping* mapping_of(Range page, std::vector<os::Mapping>& mappings) const;
    Page read(Range page, std::vector<os::Mapping>& mappings) const;
    std::shared_ptr<Page> copy_of(Range page, std::vector<os::Mapping>& mappings);
    template <typename Visit>
    void each_copy(Range range, Visit visit);
    void check_before(const TouchedRanges& touched);
    void update(Address address, Page& known, Page found);

    ProtectedSpace& space_;
    SharedPages& shared_;
    std::map<Address, std::shared_ptr<Page>> pages_;
};

}  // namespace trapline::capture
