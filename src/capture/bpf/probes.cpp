#include "capture/bpf/probes.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bitset>
#include <map>

#include "capture/bpf/filters.hpp"
#include "capture/bpf/program.hpp"
#include "capture/bpf/uprobe.hpp"
#include "os/proc.hpp"
#include "trapline/error.hpp"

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

/// Holds a robust mutex, whose word the kernel clears of our thread's id before it closes our descriptors.
class SignOfLife {
public:
    explicit SignOfLife(TraplineSites& shared) noexcept
        : mutex_(reinterpret_cast<pthread_mutex_t*>(shared.tracer_mutex)) {
        static_assert(sizeof shared.tracer_mutex >= sizeof(pthread_mutex_t) &&
                      offsetof(pthread_mutex_t, __data.__lock) == 0);
        pthread_mutexattr_t attributes;
        pthread_mutexattr_init(&attributes);
        pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(mutex_, &attributes);
        pthread_mutex_lock(mutex_);
    }
    SignOfLife(const SignOfLife&) = delete;
    ~SignOfLife() { pthread_mutex_unlock(mutex_); }

private:
    pthread_mutex_t* mutex_;
};

/// The BPF object, and the sites that are in use. It must stay on the tracer's thread.
class ProbeProgram {
public:
    /// Throws `Error` if the kernel refuses.
    ProbeProgram()
        : object_(load_bpf_object(probe_object_file(), {})),
          sites_(map_fd(object_, ".bss"), sizeof(TraplineSites), PROT_READ | PROT_WRITE, MAP_SHARED),
          ring_(map_fd(object_, "ring"), trapline_arrival_ring_size, sizeof(TraplineArrival)) {}

    TraplineSite& site(std::size_t index) const noexcept { return sites_.as<TraplineSites>()->sites[index]; }
    std::uint64_t lost() const noexcept { return shared_load(sites_.as<TraplineSites>()->lost); }
    os::BpfRing& ring() noexcept { return ring_; }

    /// In turn, since a site's last uprobe may still be closing.
    std::optional<std::size_t> take_site() {
        if (is_taken_.all()) return {};
        do latest_ = (latest_ + 1) % is_taken_.size();
        while (is_taken_[latest_]);
        is_taken_[latest_] = true;
        return latest_;
    }

    void release_site(std::size_t index) noexcept { is_taken_[index] = false; }

    /// The result keeps the event open.
    os::Descriptor attach(const char* function, const os::PerfEvent& event, std::size_t site) const noexcept {
        bpf_link_create_opts options{.sz = sizeof options};
        options.perf_event.bpf_cookie = site;
        const int program = bpf_program__fd(bpf_object__find_program_by_name(object_.get(), function));
        return os::Descriptor(bpf_link_create(program, event.fd(), BPF_PERF_EVENT, &options));
    }

private:
    BpfObject object_;
    os::MappedMemory sites_;
    SignOfLife sign_of_life_{*sites_.as<TraplineSites>()};
    os::BpfRing ring_;
    std::bitset<trapline_max_sites> is_taken_;
    std::size_t latest_ = 0;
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
        program_->release_site(index_);
    }

    void turn_on(const arch::Precondition& precondition) noexcept override {
        site_.precondition = kernel_form_of(precondition);
        shared_store(site_.address, address_);
    }

    void turn_off() noexcept override { shared_store(site_.address, 0); }

    bool place_uprobe(Tid anchor) override {
        auto event = open_uprobe(anchor, address_);
        os::Descriptor link = event ? program_->attach("trapline_uprobe", *event, index_) : os::Descriptor();
        if (!link) return false;
        event.reset();
        try {
            uprobe_ = keep_in_own_thread(std::move(link));
            return true;
        } catch (const Error&) {
            return false;
        }
    }

    os::Descriptor filter(const os::PerfEvent& event) noexcept override {
        return program_->attach("trapline_register", event, index_);
    }

private:
    std::shared_ptr<ProbeProgram> program_;
    std::size_t index_;
    Address address_;
    TraplineSite& site_;
    std::jthread uprobe_;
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
