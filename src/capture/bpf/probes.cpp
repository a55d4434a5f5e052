#include "capture/bpf/probes.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <bitset>
#include <cstring>
#include <deque>
#include <map>

#include "arch/displace.hpp"
#include "capture/bpf/filters.hpp"
#include "capture/bpf/program.hpp"
#include "os/live_memory.hpp"
#include "os/proc.hpp"
#include "os/quiet_thread.hpp"

namespace trapline::capture {
namespace {

/// A thread, as the BPF program can tell it: by its own pid namespace, and its id there.
struct InnermostId {
    std::uint64_t namespace_device = 0;
    std::uint64_t namespace_inode = 0;
    std::uint64_t id = 0;
};

/// `key` is "NSpid" for the thread, or "NStgid" for its process.
std::optional<InnermostId> innermost_id(Tid thread, std::string_view key) {
    struct stat status {};
    const auto ids = os::status_field(thread, key);
    if (!ids || stat(os::proc_path(thread.value, "ns/pid").c_str(), &status) != 0) return {};
    return InnermostId{status.st_dev, status.st_ino,
                       std::strtoull(ids->c_str() + (ids->find_last_of(" \t") + 1), nullptr, 10)};
}

/// The BPF object, and the sites that are in use.
class ProbeProgram {
public:
    /// Throws `Error` if the kernel refuses.
    ProbeProgram()
        : object_(load_bpf_object(probe_object_file(), {})),
          sites_(map_fd(object_, ".bss"), sizeof(TraplineSites), PROT_READ | PROT_WRITE, MAP_SHARED),
          ring_(map_fd(object_, "ring"), trapline_arrival_ring_size) {}

    TraplineSite& site(std::size_t index) const noexcept { return sites_.as<TraplineSites>()->sites[index]; }
    std::uint64_t lost() const noexcept { return shared_load(sites_.as<TraplineSites>()->lost); }
    os::BpfRing& ring() noexcept { return ring_; }

    std::optional<std::size_t> take_site() {
        for (std::size_t index = 0; index < is_taken_.size(); ++index) {
            const bool is_closing = std::ranges::count(closing_, index, &Closing::site) != 0;
            if (is_taken_[index] || is_closing) continue;
            is_taken_[index] = true;
            return index;
        }
        return {};
    }

    void release_site(std::size_t index) noexcept { is_taken_[index] = false; }

    /// The result keeps the event open.
    os::Descriptor attach(const char* function, const os::PerfEvent& event, std::size_t site) const noexcept {
        bpf_link_create_opts options{.sz = sizeof options};
        options.perf_event.bpf_cookie = site;
        const int program = bpf_program__fd(bpf_object__find_program_by_name(object_.get(), function));
        return os::Descriptor(bpf_link_create(program, event.fd(), BPF_PERF_EVENT, &options));
    }

    /// Closing a uprobe waits for several grace periods of RCU, a tenth of a second in all. So it is left to
    /// a thread.
    void close_uprobe(os::Descriptor uprobe, std::size_t site) noexcept {
        constexpr std::size_t most_threads = 32;
        if (!uprobe) return;
        if (closing_.size() == most_threads) closing_.pop_front();
        try {
            closing_.push_back(
                {site, os::start_quiet_thread([closed = std::move(uprobe)]() mutable { closed.close(); })});
        } catch (const std::exception&) {
            // Then this thread has closed it.
        }
    }

private:
    struct Closing {
        std::size_t site = 0;
        std::jthread thread;
    };

    BpfObject object_;
    os::MappedMemory sites_;
    os::BpfRing ring_;
    std::bitset<trapline_max_sites> is_taken_;
    std::deque<Closing> closing_;
};

class BpfProbe final : public trace::Probe {
public:
    BpfProbe(std::shared_ptr<ProbeProgram> program, std::size_t index, Address address, InnermostId process)
        : program_(std::move(program)), index_(index), address_(address), site_(program_->site(index)) {
        site_ = {.namespace_device = process.namespace_device,
                 .namespace_inode = process.namespace_inode,
                 .pid = process.id};
    }
    BpfProbe(const BpfProbe&) = delete;

    ~BpfProbe() override {
        turn_off();
        program_->close_uprobe(std::move(uprobe_), index_);
        program_->release_site(index_);
    }

    void turn_on(const arch::Precondition& precondition) noexcept override {
        site_.precondition = kernel_form_of(precondition);
        shared_store(site_.address, address_);
    }

    void turn_off() noexcept override { shared_store(site_.address, 0); }

    bool place_uprobe(Tid anchor) override {
        const auto mappings = os::mappings_of(anchor.value);
        const auto mapping = std::ranges::find_if(
            mappings, [&](const os::Mapping& each) { return each.range.contains(address_); });
        if (mapping == mappings.end() || mapping->inode == 0 || mapping->shared ||
            (mapping->protection & PROT_WRITE) != 0)
            return false;
        // This name holds for a file that has been deleted, or that is in a container.
        const std::string path = os::proc_path(
            anchor.value, fmt::format("map_files/{:x}-{:x}", mapping->range.begin, mapping->range.end));
        const std::uint64_t offset =
            static_cast<std::uint64_t>(mapping->offset) + address_ - mapping->range.begin;
        if (!has_code_of_file(anchor, path, offset)) return false;
        try {
            const perf_event_attr attributes{.type = uprobe_event_type(),
                                             .uprobe_path = reinterpret_cast<std::uintptr_t>(path.c_str()),
                                             .probe_offset = offset};
            os::Descriptor placed =
                program_->attach("trapline_uprobe", os::PerfEvent(attributes, {anchor, {}}), index_);
            if (!placed) return false;
            program_->close_uprobe(std::exchange(uprobe_, std::move(placed)), index_);
        } catch (const Error&) {
            return false;
        }
        // The kernel passes over some mappings in silence, such as those of huge pages.
        return code_in(anchor).starts_with(breakpoint_bytes());
    }

    os::Descriptor filter(const os::PerfEvent& event) noexcept override {
        return program_->attach("trapline_register", event, index_);
    }

private:
    static std::uint32_t uprobe_event_type() {
        const auto text = os::read_file("/sys/bus/event_source/devices/uprobe/type");
        if (!text) throw Error::from_errno(errno, "looking for uprobes");
        return static_cast<std::uint32_t>(std::strtoul(text->c_str(), nullptr, 10));
    }

    static std::string_view breakpoint_bytes() noexcept {
        return {reinterpret_cast<const char*>(arch::breakpoint_instruction.data()),
                arch::breakpoint_instruction.size()};
    }

    std::string code_in(Tid thread) const {
        std::string code(arch::longest_instruction, '\0');
        code.resize(
            os::LiveMemory(thread.value).read_some(address_, std::as_writable_bytes(std::span(code))));
        return code;
    }

    /// A uprobe runs the file's instruction, whatever the program has put in its place.
    bool has_code_of_file(Tid thread, const std::string& path, std::uint64_t offset) const {
        const std::string live = code_in(thread);
        std::string stored(live.size(), '\0');
        const auto file = os::Descriptor::open(path, O_RDONLY);
        if (pread(file.get(), stored.data(), stored.size(), static_cast<off_t>(offset)) <= 0) return false;
        const auto agree = [](char in_memory, char in_file) {
            return in_memory == in_file || breakpoint_bytes().find(in_memory) != std::string_view::npos;
        };
        return std::ranges::equal(live, stored, agree);
    }

    std::shared_ptr<ProbeProgram> program_;
    std::size_t index_;
    Address address_;
    TraplineSite& site_;
    os::Descriptor uprobe_;
};

class BpfProbes final : public trace::Probes {
public:
    std::unique_ptr<trace::Probe> open(Pid pid, Address address) override {
        if (!std::exchange(has_tried_, true)) load();
        const auto thread = program_ ? os::live_thread_of(pid) : std::nullopt;
        const auto process = thread ? innermost_id(*thread, "NStgid") : std::nullopt;
        const auto index = process ? program_->take_site() : std::nullopt;
        if (!index) return nullptr;
        has_other_namespace_ |= process->namespace_inode != own_namespace_;
        return std::make_unique<BpfProbe>(program_, *index, address, *process);
    }

    std::optional<arch::Registers> take_arrival(Tid thread) override {
        if (!program_) return {};
        for (os::BpfRing& ring = program_->ring(); !ring.front().empty(); ring.pop(ring.front())) {
            const auto words = ring.front();
            const Key key{words[offsetof(TraplineArrival, namespace_inode) / 8],
                          words[offsetof(TraplineArrival, thread) / 8]};
            arrivals_[key] = arch::from_pt_regs(words.subspan(offsetof(TraplineArrival, registers) / 8));
        }
        if (arrivals_.empty()) return {};
        const auto id = has_other_namespace_
                            ? innermost_id(thread, "NSpid").value_or(InnermostId{})
                            : InnermostId{0, own_namespace_, static_cast<std::uint64_t>(thread.value)};
        const auto found = arrivals_.extract({id.namespace_inode, id.id});
        return found ? std::optional(found.mapped()) : std::nullopt;
    }

    std::uint64_t take_lost() noexcept override {
        const std::uint64_t lost = program_ ? program_->lost() : 0;
        return lost - std::exchange(taken_lost_, lost);
    }

private:
    using Key = std::pair<std::uint64_t, std::uint64_t>;

    void load() {
        try {
            BpfProgram::check_permission();
            program_ = std::make_shared<ProbeProgram>();
            own_namespace_ = innermost_id(Tid(getpid()), "NSpid").value_or(InnermostId{}).namespace_inode;
        } catch (const Error&) {
            // Breakpoints have other means.
        }
    }

    bool has_tried_ = false;
    std::shared_ptr<ProbeProgram> program_;
    std::uint64_t own_namespace_ = 0;
    bool has_other_namespace_ = false;
    std::uint64_t taken_lost_ = 0;
    std::map<Key, arch::Registers> arrivals_;
};

}  // namespace

std::shared_ptr<trace::Probes> make_probes() {
    return std::make_shared<BpfProbes>();
}

}  // namespace trapline::capture
