#include "patch/image.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include <cstring>

#include "arch/displace.hpp"
#include "os/clock.hpp"

namespace trapline::patch {
namespace {

constexpr std::uint64_t read_write = PROT_READ | PROT_WRITE;
constexpr std::uint64_t function_alignment = 16;

}  // namespace

void Image::open(Remote& remote) {
    const std::uint64_t pages_size = SharedMemory::page_count * os::page_size();
    const auto map = [&](std::uint64_t size, std::uint64_t protection, std::uint64_t flags,
                         std::uint64_t file) {
        const Address begin = remote.call("mmap", SYS_mmap, {0, size, protection, flags, file, 0});
        mappings_.push_back({begin, begin + size});
        return begin;
    };
    parking_ = map(pages_size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, ~std::uint64_t{0});
    remote.write(parking_, std::as_bytes(std::span(std::string_view(SharedMemory::file_name))));
    const std::uint64_t file =
        remote.call("memfd_create", SYS_memfd_create, {parking_, MFD_CLOEXEC | MFD_ALLOW_SEALING});
    try {
        auto shared = std::make_unique<SharedMemory>(
            os::Descriptor::open(os::proc_path(remote.thread().value, fmt::format("fd/{}", file)), O_RDWR));
        shared->set_remote(map(SharedMemory::size(), read_write, MAP_SHARED, file));
        spares_ = map(pages_size, read_write, MAP_PRIVATE, file);
        remote.call("madvise", SYS_madvise,
                    {shared->remote().begin + pages_size, SharedMemory::size() - pages_size, MADV_DONTDUMP});
        shared_ = std::move(shared);
    } catch (const Obstacle&) {
        remote.call("close", SYS_close, {file});
        throw;
    }
    remote.call("close", SYS_close, {file});
}

const arch::PageAlias& Image::alias(Remote& remote, Address page) {
    for (const auto& [address, known] : pages_)
        if (address == page) return *known;
    const std::size_t index = pages_.size();
    const std::uint64_t size = os::page_size();
    if (index == SharedMemory::page_count) throw Obstacle("too many pages are patched already");
    arch::PageAlias* record = &shared_->make<arch::PageAlias>();
    const Address alias = shared_->remote(shared_->page(index).data());
    const Address parked = parking_ + index * size;
    *record = {page, alias, spares_ + index * size};

    const std::vector<std::byte> contents = remote.read({page, page + size});
    std::ranges::copy(contents, shared_->page(index).begin());
    remote.move_page(page, parked);
    try {
        // With an old size of 0, mremap maps shared memory a second time.
        remote.call("mremap", SYS_mremap, {alias, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, page});
    } catch (const Obstacle&) {
        remote.move_page(parked, page);
        throw;
    }
    pages_.emplace_back(page, record);
    // To the perf engine, a fault on a missing page would mean that its contents may have been discarded.
    remote.write(page, std::span(contents).first(1));
    return *record;
}

std::vector<Range> Image::aliased_pages() const {
    std::vector<Range> ranges;
    for (const auto& [page, record] : pages_) ranges.push_back({page, page + os::page_size()});
    return ranges;
}

bool Image::is_alias(const os::Mapping& mapping) const {
    return mapping.shared && mapping.inode == shared_->inode() && SharedMemory::is_mapped_by(mapping);
}

bool Image::keeps_aliases(Pid pid) const {
    const std::vector<os::Mapping> mappings = os::mappings_of(pid);
    return std::ranges::all_of(aliased_pages(), [&](Range page) {
        return std::ranges::any_of(
            mappings, [&](const os::Mapping& each) { return each.range.contains(page) && is_alias(each); });
    });
}

bool Image::is_in(Pid pid) const {
    return is_open() &&
           std::ranges::any_of(os::mappings_of(pid), [&](const os::Mapping& each) { return is_alias(each); });
}

/// The instruction as it is now, and as many bytes after it as will not change: those of its own function,
/// and of the padding after that, which have no breakpoint.
std::vector<std::byte> Image::usable_code(Remote& remote, const control::Paused& paused, Range site) const {
    debuginfo::AddressSpace& space = paused.process().space;
    const Address limit = site.begin + 2 * arch::longest_instruction;
    Address end = std::clamp(space.function_at(site.begin).value_or(site).end, site.end, limit);
    while (end != limit && end % function_alignment != 0 && !space.function_at(end)) ++end;
    std::vector<std::byte> expected(end - site.begin);
    expected.resize(space.read_some(site.begin, expected));
    for (auto later = sites_.upper_bound(site.begin); later != sites_.end(); ++later) {
        const std::uint64_t offset = later->first - site.begin;
        if (offset >= expected.size()) break;
        const std::vector<std::byte>& jump = later->second.jump;
        std::copy_n(jump.begin(), std::min(jump.size(), expected.size() - offset), &expected[offset]);
    }
    std::vector<std::byte> code = remote.read({site.begin, site.begin + expected.size()});
    code.erase(std::ranges::mismatch(code, expected).in1, code.end());
    while (!code.empty() && paused.has_breakpoint_in({site.begin, site.begin + code.size()})) code.pop_back();
    if (const auto clear = keep_clear_.lower_bound(site.end); clear != keep_clear_.end())
        code.resize(std::min<std::uint64_t>(code.size(), *clear - site.begin));
    if (code.size() < site.size()) throw Obstacle("it has a breakpoint, or differs from its file");
    return code;
}

/// The earlier ones whose jumps borrow bytes of `code`, or of one another.
std::set<Address> Image::sites_that_use(Range code) const {
    std::set<Address> users;
    for (auto each = sites_.lower_bound(code.begin - arch::longest_instruction);
         each != sites_.end() && each->first < code.begin; ++each) {
        if (!each->second.frozen.overlaps(code)) continue;
        users.insert(each->first);
        users.merge(sites_that_use({each->first, each->first + each->second.jump.size()}));
    }
    return users;
}

/// Writes the trampoline, and returns the address within `reach` that leads to it.
std::optional<Address> Image::place(Remote& remote, const arch::TrampolinePlan& plan, Range reach,
                                    bool may_map) {
    // Elsewhere the trampoline may need more bytes for its own address.
    constexpr std::size_t margin = 8;
    constexpr std::uint64_t narrow_reach = 256;
    const auto find_room = [&](CodeSpace& space, Range within, std::size_t bytes, bool or_map) {
        const auto found = space.take(within, bytes);
        return found || !or_map ? found : space.map(remote, within, bytes);
    };
    const auto draft = arch::make_trampoline(plan, plan.site);
    if (!draft) return {};
    const std::size_t size = draft->code.size() + margin;
    const bool needs_relay = reach.size() <= narrow_reach;
    const auto landing = needs_relay ? find_room(relays_, reach, arch::relay_size, may_map)
                                     : find_room(code_, reach, size, may_map);
    const auto room =
        landing && needs_relay
            ? find_room(code_, arch::jump_reach(plan.site) & arch::jump_reach(*landing), size, true)
            : landing;
    auto trampoline = room ? arch::make_trampoline(plan, *room) : std::nullopt;
    if (!trampoline || trampoline->code.size() > size) return {};
    if (needs_relay) {
        auto relay = arch::make_relay(*trampoline, *landing);
        if (!relay) return {};
        remote.write(*landing, relay->code);
        trampolines_.emplace(*landing, std::move(*relay));
    }
    remote.write(*room, trampoline->code);
    trampolines_.emplace(*room, std::move(*trampoline));
    return landing;
}

void Image::restore_site(Remote& remote, Address site) {
    const Site earlier = std::move(sites_.extract(site).mapped());
    if (remote.holds(site, earlier.jump)) remote.write(site, earlier.original);
}

/// Returns false if no jump leads to a free address.
bool Image::try_patch(Remote& remote, const control::Paused& paused, arch::TrampolinePlan plan) {
    plan.control = shared_->remote(&shared_->control());
    plan.owner = shared_->owner_futex();
    const auto draft = arch::make_trampoline(plan, plan.site);
    if (!draft) throw Obstacle("no trampoline can stand in for it");
    const Range site = draft->site;
    const std::vector<std::byte> code = usable_code(remote, paused, site);
    plan.code = code;
    const std::set<Address> users = sites_that_use(site);
    if (std::ranges::any_of(users, [&](Address user) { return has(user, arch::Trampoline::Kind::hook); }))
        throw Obstacle("the jump of a patched breakpoint needs its bytes");

    for (const bool may_map : {false, true}) {
        for (const arch::JumpForm& form : arch::jump_forms(site, code)) {
            plan.jump_end = form.bytes.end;
            const auto landing = place(remote, plan, form.reach, may_map);
            if (!landing) continue;
            for (const Address user : users) restore_site(remote, user);
            Site& added = sites_[site.begin];
            added = {draft->kind,
                     {site.begin, std::max(site.end, form.bytes.end)},
                     code,
                     arch::encode_jump(site, form, *landing),
                     os::now_ns()};
            added.original.resize(added.jump.size());
            remote.write(site.begin, added.jump);
            return true;
        }
    }
    return false;
}

/// Once the next instruction has been moved, the jump borrows the bytes of another jump, which differ with
/// each place of that one's trampoline. A program at a fixed address needs this, since half of all distances
/// lead below address 0 there.
bool Image::try_with_moves(Remote& remote, const control::Paused& paused, const arch::TrampolinePlan& plan,
                           int most_moves) {
    constexpr int most_attempts = 12;
    if (try_patch(remote, paused, plan)) return true;
    debuginfo::AddressSpace& space = paused.process().space;
    const Address next = arch::make_trampoline(plan, plan.site).value().site.end;
    std::array<std::byte, arch::longest_instruction> code{};
    const arch::TrampolinePlan move{next, std::span(code).first(space.read_some(next, code)),
                                    arch::MovePlan()};
    if (most_moves == 0 || sites_.contains(next) || keep_clear_.contains(next) ||
        paused.has_breakpoint_in({next, next + 1}) ||
        !space.function_at(plan.site).value_or(Range()).contains(next) || !arch::make_trampoline(move, next))
        return false;
    for (int attempt = 0; attempt < most_attempts && try_with_moves(remote, paused, move, most_moves - 1);
         ++attempt) {
        if (try_patch(remote, paused, plan)) return true;
        restore_site(remote, next);
    }
    return false;
}

void Image::patch(Remote& remote, const control::Paused& paused, const arch::TrampolinePlan& plan) {
    // See `site_reach`.
    constexpr int most_moves = 2;
    if (!try_with_moves(remote, paused, plan, most_moves))
        throw Obstacle("it is too short for a jump to any free address");
}

Address Image::add_code(Remote& remote, Address near, std::span<const std::byte> code) {
    auto room = code_.take({0, ~Address{0}}, code.size());
    if (!room) room = code_.map(remote, arch::jump_reach(near), code.size());
    if (!room) throw Obstacle("there is no free address for a trampoline");
    remote.write(*room, code);
    return *room;
}

bool Image::has(Address site, arch::Trampoline::Kind kind) const {
    const auto found = sites_.find(site);
    return found != sites_.end() && found->second.kind == kind;
}

std::optional<Address> Image::site_using(Address address) const {
    if (sites_.contains(address)) return address;
    const std::set<Address> users = sites_that_use({address, address + 1});
    return users.empty() ? std::nullopt : std::optional(*users.begin());
}

bool Image::keeps_jumps(Memory& memory) const {
    return std::ranges::all_of(sites_, [&](const auto& each) {
        std::vector<std::byte> found(each.second.jump.size());
        return memory.read_some(each.first, found) == found.size() && found == each.second.jump;
    });
}

const arch::Trampoline* Image::trampoline_at(Address address) const {
    const auto after = trampolines_.upper_bound(address);
    if (after == trampolines_.begin()) return nullptr;
    const arch::Trampoline& trampoline = std::prev(after)->second;
    return trampoline.range().contains(address) ? &trampoline : nullptr;
}

/// A library may have been unloaded, and other code put in its place.
void Image::restore_code(Remote& remote) const {
    for (const auto& [address, site] : sites_)
        if (remote.holds(address, site.jump)) remote.write(address, site.original);
}

/// Each goes where its replacement is now, with the protection that the program has given that. Since it is
/// the page that was there before, the kernel joins it to its old mapping again.
void Image::restore_pages(Remote& remote) const {
    const std::uint64_t size = os::page_size();
    // First of all, since in a forked child the parent's threads go on changing them.
    std::vector<std::vector<std::byte>> contents;
    for (std::size_t index = 0; index < pages_.size(); ++index)
        contents.emplace_back(shared_->page(index).begin(), shared_->page(index).end());
    if (contents.empty()) return;

    for (const os::Mapping& mapping : os::mappings_of(remote.pid())) {
        if (!is_alias(mapping) || mapping.range.overlaps(shared_->remote())) continue;
        std::uint64_t index = static_cast<std::uint64_t>(mapping.offset) / size;
        for (Address page = mapping.range.begin; page < mapping.range.end && index < contents.size();
             page += size, ++index) {
            remote.write(parking_ + index * size, contents[index]);
            remote.move_page(parking_ + index * size, page);
            if (mapping.protection != read_write)
                remote.call("mprotect", SYS_mprotect,
                            {page, size, static_cast<std::uint64_t>(mapping.protection)});
        }
    }
}

void Image::unmap(Remote& remote) const {
    for (const auto* ranges : {&code_.mappings(), &relays_.mappings(), &mappings_})
        for (const Range range : *ranges) remote.unmap(range);
}

}  // namespace trapline::patch
