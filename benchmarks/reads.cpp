// ProcessMemory by each method, against the bare system calls.
#include <fcntl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "os/descriptor.hpp"
#include "os/peek.hpp"
#include "os/proc.hpp"
#include "ptrace/while_stopped.hpp"
#include "race.hpp"
#include "trapline/launch.hpp"
#include "trapline/memory.hpp"

namespace trapline::benchmarks {
namespace {

void reads(benchmark::State& state) {
    const auto size = static_cast<std::size_t>(state.range(0));
    alignas(4096) static std::array<std::byte, 1 << 20> source;
    const auto child = launch({"true"}, [] { source.fill(std::byte{1}); });
    const auto address = reinterpret_cast<Address>(source.data());
    std::vector<std::byte> into(size);
    const auto check = [&](auto count) {
        if (static_cast<std::size_t>(count) != size) throw std::runtime_error("a short read");
    };

    const int burst = size <= 65536 ? 32 : 2;
    const auto file = os::Descriptor::open(os::proc_path(child.pid(), "mem"), O_RDONLY);
    const iovec local{into.data(), size};
    const iovec remote{source.data(), size};
    Race race;
    race.add("raw_vm_readv", burst,
             [&, pid = child.pid().value] { check(process_vm_readv(pid, &local, 1, &remote, 1, 0)); });
    race.add("raw_mem", burst,
             [&] { check(pread(file.get(), into.data(), size, static_cast<off_t>(address))); });

    using enum ProcessMemory::Method;
    ProcessMemory by_default(child.pid());
    ProcessMemory by_vm_readv(child.pid(), vm_readv);
    ProcessMemory by_file(child.pid(), proc_mem);
    CachedMemory cache(by_default);
    const auto add = [&](const char* name, Memory& memory) {
        race.add(name, burst, [&] { check(memory.read_some(address, into)); });
    };
    add("default", by_default);
    add("vm_readv", by_vm_readv);
    add("mem", by_file);
    add("cached", cache);
    auto ns = race.run(state);

    // Apart from the race: so many system calls in a row would cool the caches for whoever came next.
    double peek_ns = 0;
    const auto time_peeks = [&](const trace::Tracee& stopped) {
        const auto began = std::chrono::steady_clock::now();
        for (int call = 0; call < burst; ++call) check(os::peek(stopped.tid(), address, into));
        peek_ns = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - began).count() /
                  burst;
    };
    if (!trace::while_stopped(os::main_thread(child.pid()), std::chrono::seconds(10), time_peeks))
        throw std::runtime_error("the child did not stop");

    state.counters["peek_ns"] = peek_ns;
    state.counters["default/best"] = ns["default"] / std::min({ns["raw_vm_readv"], ns["raw_mem"], peek_ns});
    state.counters["vm_readv/cached"] = ns["raw_vm_readv"] / ns["cached"];
}

BENCHMARK(reads)
    ->ArgsProduct({{1, 4, 8, 16, 100, 200, 500, 1024, 4096, 8192, 16384, 32768, 65536, 1 << 20}})
    ->Iterations(rounds(300));

}  // namespace
}  // namespace trapline::benchmarks
