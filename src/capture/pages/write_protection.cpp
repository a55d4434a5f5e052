// Getting a userfaultfd for an address space, and protecting pages with it.
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "capture/pages/space.hpp"
#include "os/permissions.hpp"

namespace trapline::capture {
namespace {

constexpr std::uint64_t userfaultfd_flags = O_CLOEXEC | O_NONBLOCK;

/// Does the program's own file hold the request with which to register a userfaultfd, or the end of the name
/// /proc/PID/mem? Both fail on our pages, and with no stops at system calls we would learn of that too late.
bool may_collide_with_userfaultfd(Pid pid, PageMemory& memory) {
    constexpr std::uint32_t request = UFFDIO_REGISTER;
    constexpr std::string_view name_end("/mem", sizeof "/mem");
    std::error_code ignored;
    const std::string program = std::filesystem::read_symlink(os::proc_path(pid, "exe"), ignored);
    for (const os::Mapping& mapping : os::mappings_of(pid)) {
        if (mapping.path.empty() || !program.starts_with(mapping.path) ||
            (mapping.protection & PROT_WRITE) != 0)
            continue;
        for (Address at = mapping.range.begin; at < mapping.range.end; at += transfer_size) {
            const auto bytes = memory.copy(Range{at, at + transfer_size + name_end.size()} & mapping.range);
            const auto holds = [&](const void* part, std::size_t size) {
                return !bytes.empty() && memmem(bytes.data(), bytes.size(), part, size) != nullptr;
            };
            if (holds(&request, sizeof request) || holds(name_end.data(), name_end.size())) return true;
        }
    }
    return false;
}

/// A message with one byte and one descriptor, for a process in which it lies at `address`.
struct DescriptorMessage {
    explicit DescriptorMessage(Address address, int fd = -1) {
        const auto at = [&](std::size_t offset) { return reinterpret_cast<void*>(address + offset); };
        data = {at(offsetof(DescriptorMessage, byte)), 1};
        header = {.msg_iov = static_cast<iovec*>(at(offsetof(DescriptorMessage, data))),
                  .msg_iovlen = 1,
                  .msg_control = at(offsetof(DescriptorMessage, control)),
                  .msg_controllen = control.size()};
        const cmsghdr rights{CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
        std::memcpy(control.data(), &rights, sizeof rights);
        std::memcpy(&control[CMSG_LEN(0)], &fd, sizeof fd);
    }

    static constexpr std::size_t descriptor_offset() {
        return offsetof(DescriptorMessage, control) + CMSG_LEN(0);
    }

    msghdr header{};
    iovec data{};
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control{};
    char byte = 0;
};

/// Is it the writable data of a program or library?
bool is_data_segment(const os::Mapping& mapping, std::span<const os::Mapping> all) {
    return !mapping.shared && mapping.inode != 0 && mapping.protection == (PROT_READ | PROT_WRITE) &&
           std::ranges::any_of(all, [&](const os::Mapping& other) {
               return other.inode == mapping.inode && other.device == mapping.device &&
                      (other.protection & PROT_EXEC) != 0;
           });
}

}  // namespace

void ProtectedSpace::note_obstacle(Obstacle obstacle) {
    if (!obstacle_) obstacle_ = std::move(obstacle);
}

/// An ordinary user's process may make a userfaultfd that serves the kernel's faults only with a descriptor
/// of /dev/userfaultfd. So we send it ours, for the moment.
std::optional<std::int64_t> ProtectedSpace::create_through_device(const os::Descriptor& process) {
    constexpr std::uint64_t create = _IO(0xaa, 0);  // USERFAULTFD_IOC_NEW
    const os::Descriptor device = os::Descriptor::open("/dev/userfaultfd", O_RDWR);
    const Address area = step_area({}).value_or(StepArea{}).answer;
    if (!device || inject({}, SYS_socketpair, {AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, area}) != 0) return {};
    const auto ends = memory.try_read<std::array<std::uint32_t, 2>>(area);
    if (!ends) return {};
    std::vector<std::uint32_t> to_close(ends->begin(), ends->end());
    const DescriptorMessage ours(reinterpret_cast<Address>(&ours), device.get());
    const DescriptorMessage theirs(area);
    std::optional<std::int64_t> created;
    if (sendmsg(process.copy_of(ends->front()).get(), &ours.header, MSG_NOSIGNAL) == 1 &&
        memory.write(area, std::as_bytes(std::span(&theirs, 1))) &&
        inject({}, SYS_recvmsg, {ends->back(), area, MSG_DONTWAIT | MSG_CMSG_CLOEXEC}) == 1) {
        to_close.push_back(
            memory.try_read<std::uint32_t>(area + DescriptorMessage::descriptor_offset()).value_or(-1));
        created = inject({}, SYS_ioctl, {to_close.back(), create, userfaultfd_flags});
    }
    for (const std::uint32_t fd : to_close) inject({}, SYS_close, {fd});
    return created;
}

void ProtectedSpace::take_userfaultfd() {
    const char* setting = std::getenv("TRAPLINE_USERFAULTFD");
    if (setting != nullptr && std::string_view(setting) == "0")
        return note_obstacle({"TRAPLINE_USERFAULTFD is 0", "unset it"});
    const auto tid = tracer.injector().usable_thread(pid);
    if (!tid || !os::has_capability(CAP_SYS_PTRACE) || !tracer.injector().can_suspend_seccomp(*tid))
        return note_obstacle(
            {"trapline lacks the privileges for userfaultfd", "run it as root, or sample with --budget"});
    if (!tracer.has_stop_events()) return note_obstacle({"perf events cannot stop a thread here"});
    if (may_collide_with_userfaultfd(pid, memory))
        return note_obstacle({"the program may use userfaultfd or /proc/PID/mem itself"});

    // The tracer cannot use a protected stack for the arguments of its own system calls.
    step_area(*tid);
    const os::Descriptor process = os::Descriptor::of_process(pid);
    auto created = inject(*tid, SYS_userfaultfd, {userfaultfd_flags});
    if (created == -EPERM) created = create_through_device(process);
    if (created >= 0) {
        auto file = os::Userfaultfd::set_up(process.copy_of(static_cast<int>(*created)));
        inject(*tid, SYS_close, {static_cast<std::uint64_t>(*created)});
        if (file) userfaults_ = tracer.userfaults().attach(pid, std::move(*file));
    }
    if (!has_userfaultfd())
        return note_obstacle({"the kernel gives no userfaultfd that can protect its pages",
                              "use Linux 6.4 or later, or sample with --budget"});
    plan.use_keys(true);
    reconcile();
}

void ProtectedSpace::inherit_userfaultfd(const ProtectedSpace& parent) {
    userfaults_ = tracer.userfaults().attach_forked(*parent.userfaults_, pid);
    if (!has_userfaultfd()) take_userfaultfd();
    plan.use_keys(true);
    reconcile();
}

void ProtectedSpace::drop_userfaultfd() {
    userfaults_.reset();
    plan.use_keys(false);
    plan.replace(all_memory, {});
    reconcile();
}

void ProtectedSpace::wake(Range range) const {
    if (has_userfaultfd()) userfaults_->file.wake(pages_of(range));
}

void ProtectedSpace::write_protect(Tid tid, const PagePlan::Change& change) {
    const bool protects = change.keyed_over.has_value();
    const auto set = [&] {
        return tracer.userfaults().set_protected(*userfaults_, change.range, protects) == 0;
    };
    // Memory that is not registered has no protection to take away.
    if (set() || !protects || (register_mappings(tid, change.range) && set()))
        plan.applied(change);
    else if (!memory.is_gone())
        note_obstacle({"userfaultfd cannot protect this kind of memory"});
}

/// Registers whole mappings, since the program's `mremap` would fail on one that we had split.
bool ProtectedSpace::register_mappings(Tid tid, Range range) {
    const auto mappings = os::mappings_of(pid);
    return std::ranges::all_of(mappings, [&](const os::Mapping& mapping) {
        const Range part = mapping.range & range;
        return part.empty() || userfaults_->file.register_range(mapping.range) == 0 ||
               (is_data_segment(mapping, mappings) && set_aside(tid, part) &&
                userfaults_->file.register_range(part) == 0);
    });
}

bool ProtectedSpace::copy_bytes(Range from, Address to) {
    for (std::uint64_t done = 0; done < from.size(); done += transfer_size) {
        const auto bytes = memory.copy(Range{from.begin + done, from.begin + done + transfer_size} & from);
        if (bytes.empty() || !memory.write(to + done, bytes)) return false;
    }
    return true;
}

bool ProtectedSpace::move_pages(Tid tid, Range from, Address to) {
    return inject(tid, SYS_mremap,
                  {from.begin, from.size(), from.size(), MREMAP_MAYMOVE | MREMAP_FIXED, to}) > 0;
}

/// A userfaultfd does not take the pages of an ordinary file. So this puts an anonymous copy in their place.
bool ProtectedSpace::set_aside(Tid tid, Range range) {
    const Range both = map(tid, 2 * range.size());
    if (both.empty()) return false;
    const Range copy{both.begin, both.begin + range.size()};
    const Range kept{copy.end, both.end};
    keep_mergeable(tid, range);
    if (copy_bytes(range, copy.begin) && move_pages(tid, range, kept.begin)) {
        if (move_pages(tid, copy, range.begin)) {
            scratch_.set_aside.emplace_back(range, kept);
            return true;
        }
        move_pages(tid, kept, range.begin);
    }
    inject(tid, SYS_munmap, {both.begin, both.size()});
    return false;
}

/// The copy stays if the program has given it another protection, or the file's pages cannot be written.
void ProtectedSpace::put_back(Range place, Range kept) {
    const auto is_unchanged = [&](const os::Mapping& mapping) {
        return (mapping.range & place) == place && mapping.protection == (PROT_READ | PROT_WRITE);
    };
    if (place.empty() || std::ranges::none_of(os::mappings_of(pid), is_unchanged) ||
        !copy_bytes(place, kept.begin) || !move_pages({}, kept, place.begin))
        inject({}, SYS_munmap, {kept.begin, kept.size()});
}

}  // namespace trapline::capture
