#include "patch/obstacles.hpp"

#include <fmt/format.h>
#include <linux/rseq.h>
#include <sys/mman.h>

#include <fstream>

#include "arch/trampoline.hpp"
#include "base/text.hpp"
#include "capture/pages/space_state.hpp"
#include "debuginfo/modules/elf_queries.hpp"
#include "debuginfo/modules/module.hpp"
#include "patch/image.hpp"

namespace trapline::patch {
namespace {

/// Does the mapping at `page` have a property that shared memory in its place would lack?
bool has_special_flags(Pid pid, Address page) {
    // Locked, not inherited or wiped by a fork, huge, of a device, served by a userfaultfd, growing, sealed.
    constexpr std::array special{"lo", "dc", "wf", "ht", "io", "pf", "um", "uw", "ui", "gd", "sl", "dp"};
    std::ifstream smaps(os::proc_path(os::live_thread_of(pid).value_or(Tid()).value, "smaps"));
    bool is_inside = false;
    for (std::string line; std::getline(smaps, line);) {
        const auto words = split(line, ' ');
        if (words.empty()) continue;
        if (!words.front().ends_with(':')) {
            const std::vector<os::Mapping> parsed = os::parse_maps(line + '\n');
            is_inside = !parsed.empty() && parsed.front().range.contains(page);
        } else if (is_inside && words.front() == "ProtectionKey:" && words.back() != "0") {
            return true;
        } else if (is_inside && words.front() == "VmFlags:") {
            return std::ranges::find_first_of(words, special) != words.end();
        }
    }
    return true;
}

bool has_time_offset() {
    const std::string offsets = os::read_file("/proc/self/timens_offsets").value_or("");
    return offsets.substr(0, offsets.find('\n')).find_first_of("123456789") != std::string::npos;
}

}  // namespace

std::string machine_obstacle() {
    if (const std::string_view obstacle = arch::trampoline_obstacle(); !obstacle.empty())
        return std::string(obstacle);
    // The kernel keeps time by these only while the counters of all processors agree.
    constexpr std::array by_ticks{"tsc", "kvm-clock", "hyperv_clocksource_tsc_page"};
    const auto source = os::read_file("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    if (source && std::ranges::none_of(by_ticks, [&](const char* name) { return source->starts_with(name); }))
        return "the kernel does not keep time by the processor's time-stamp counter, which puts hits in "
               "order";
    return has_time_offset() ? "in a time namespace, its hits cannot be put in order with traps" : "";
}

void check_process(control::Process& process, const Remote& remote) {
    if (arch::is_32_bit(process.space.abi())) throw Obstacle("it is a 32-bit program");
    for (const debuginfo::LoadedModule& loaded : process.space.modules()) {
        if (debuginfo::is_go_program(*loaded.module))
            throw Obstacle("Go's runtime must know every instruction and the size of every frame");
        if (loaded.module->path().ends_with("/libjvm.so"))
            throw Obstacle("a JVM must know every instruction at which a signal may come");
    }
    if (remote.is_confined())
        throw Obstacle("its seccomp filter might kill it for our system calls, unless trapline is root");
}

std::shared_ptr<resolve::WatchedRange> range_written(const resolve::RangeSet& ranges, const Writer& writer) {
    if (ranges.uses_pages()) throw Obstacle("the process has watches on protected pages");
    const Range word = arch::word_around(writer.operand.begin);
    if (!word.contains(writer.operand)) throw Obstacle("it writes more than one aligned word");
    std::shared_ptr<resolve::WatchedRange> written;
    for (const auto& watched : ranges.in_registers()) {
        const Range range = watched->place.range;
        if (range.overlaps(word) && watched->access != Access::write)
            throw Obstacle("reads of the same word are watched");
        if (!range.overlaps(writer.operand)) continue;
        if (written || watched->role != resolve::WatchedRange::Role::data)
            throw Obstacle("it writes two watches at once, or a pointer that a watch follows");
        written = watched;
    }
    if (!written) return nullptr;
    if (written->owner != Tid() || written->call)
        throw Obstacle("it writes a local or thread-local variable");
    if (!word.contains(expr::part_of(written->place, writer.operand).range))
        throw Obstacle("the value that it changes is wider than an aligned word");
    return written;
}

/// In the same cache line if it can be, which the trampoline is about to own anyway.
Address unwatched_byte_near(const resolve::RangeSet& ranges, Address address) {
    const auto watches = ranges.in_registers();
    for (std::uint64_t flip = arch::slot_width; flip < os::page_size(); flip += arch::slot_width) {
        const auto covers_it = [&](const auto& watched) {
            return watched->place.range.contains(address ^ flip);
        };
        if (std::ranges::none_of(watches, covers_it)) return address ^ flip;
    }
    throw Obstacle("all of its page is watched");
}

void check_page(Pid pid, Address page, std::span<const arch::Registers> threads) {
    const std::vector<os::Mapping> mappings = os::mappings_of(pid);
    if (capture::uses_asynchronous_io(mappings))
        throw Obstacle("the program uses io_uring or asynchronous I/O, which may be writing the page");
    const auto mapping =
        std::ranges::find_if(mappings, [&](const os::Mapping& each) { return each.range.contains(page); });
    if (mapping == mappings.end() || mapping->shared || mapping->protection != (PROT_READ | PROT_WRITE))
        throw Obstacle("the memory that it writes is not ordinary private memory");
    // The kernel writes a thread's own data, around its thread pointer, whenever the thread is resumed.
    const std::uint64_t size = os::page_size();
    const Range nearby{page - size, page + 2 * size};
    const auto is_in_use = [&](const arch::Registers& thread) {
        return nearby.contains(thread.thread_pointer) ||
               (mapping->path != "[heap]" && mapping->range.contains(thread.sp()));
    };
    if (mapping->path == "[stack]" || std::ranges::any_of(threads, is_in_use))
        throw Obstacle("it writes a stack, or next to a thread's own data");
    if (has_special_flags(pid, page))
        throw Obstacle("the page that it writes is locked, huge, or special in another way");
}

/// A restartable sequence is known only by its descriptor, which is somewhere in the module's data.
CodeChecker::Facts CodeChecker::examine(control::Process& process, const debuginfo::LoadedModule& loaded) {
    constexpr std::uint64_t longest_section = 4096;
    Facts facts{loaded};
    for (const os::Mapping& mapping : os::mappings_of(process.pid)) {
        if (!mapping.range.overlaps(loaded.range) || mapping.inode == 0) continue;
        if (mapping.protection == (PROT_READ | PROT_EXEC) && !mapping.shared) {
            facts.fixed_code.push_back(mapping.range);
            continue;
        }
        std::vector<rseq_cs> records(os::page_size());
        for (Address at = mapping.range.begin; at < mapping.range.end;
             at += records.size() * sizeof(rseq_cs)) {
            const auto room = std::span(records).first(
                std::min(records.size(), (mapping.range.end - at) / sizeof(rseq_cs)));
            const std::size_t count =
                process.memory.read_some(at, std::as_writable_bytes(room)) / sizeof(rseq_cs);
            for (const rseq_cs& each : room.first(count))
                if (each.version == 0 && each.flags < 8 && each.post_commit_offset < longest_section &&
                    loaded.range.contains(each.start_ip) && loaded.range.contains(each.abort_ip))
                    facts.critical_sections.push_back(
                        {each.start_ip, each.start_ip + each.post_commit_offset});
        }
    }
    return facts;
}

void CodeChecker::check(control::Process& process, Range site) {
    const auto loaded = process.space.module_at(site.begin);
    if (!loaded || process.space.is_volatile(site.begin)) throw Obstacle("its code has no file");
    auto facts = std::ranges::find(modules_, *loaded, &Facts::loaded);
    if (facts == modules_.end()) facts = modules_.insert(facts, examine(process, *loaded));
    if (std::ranges::none_of(facts->fixed_code, [&](Range code) { return code.contains(site); }))
        throw Obstacle("its code is writable or shared");
    const Range around{site.begin, site.begin + site_reach};
    if (std::ranges::any_of(facts->critical_sections,
                            [&](Range section) { return section.overlaps(around); }))
        throw Obstacle("it is part of a restartable sequence, or just before one");
}

}  // namespace trapline::patch
