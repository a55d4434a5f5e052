#include "capture/engine_harness.hpp"

#include <sys/mman.h>

#include <cstring>

#include "os/clock.hpp"
#include "support/build.hpp"
#include "support/processor.hpp"

namespace trapline::testing {
namespace {

std::vector<std::string> target_command(std::vector<std::string> wrapper) {
    wrapper.push_back(build("engine_target.c", {"-pthread", "-no-pie", "-fno-stack-clash-protection"}));
    return wrapper;
}

KeptTrap keep(const capture::Event& event, const capture::MemoryAccess& trap) {
    KeptTrap kept{.pid = event.pid,
                  .tid = event.tid,
                  .trap = trap,
                  .comm = std::string(trap.comm),
                  .stack = {trap.stack.address, trap.stack.address + trap.stack.bytes.size()},
                  .stack_bytes = {trap.stack.bytes.begin(), trap.stack.bytes.end()}};
    for (const auto& [address, bytes] : trap.extras) {
        kept.extras.emplace_back(address, std::vector(bytes.begin(), bytes.end()));
    }
    if (trap.kernel) {
        kept.kernel_chain.assign(trap.kernel->chain.begin(), trap.kernel->chain.end());
        kept.kernel_code = {trap.kernel->code.address,
                            trap.kernel->code.address + trap.kernel->code.bytes.size()};
    }
    return kept;
}

}  // namespace

std::uint64_t KeptTrap::stored() const {
    return arch::register_named(trap.registers, second_argument_register).value_or(0);
}

std::uint64_t KeptTrap::stack_word(Address address) const {
    if (!stack.contains(Range{address, address + 8})) throw std::out_of_range("not in the stack's copy");
    std::uint64_t word = 0;
    std::memcpy(&word, &stack_bytes[address - stack.begin], sizeof word);
    return word;
}

std::vector<std::uint64_t> Harvest::stored() const {
    std::vector<std::uint64_t> values(traps.size());
    std::ranges::transform(traps, values.begin(), &KeptTrap::stored);
    return values;
}

std::vector<Address> Harvest::slots() const {
    std::vector<Address> slots(traps.size());
    std::ranges::transform(traps, slots.begin(),
                           [](const KeptTrap& kept) { return kept.trap.slot().address; });
    return slots;
}

EngineHarness::EngineHarness(std::vector<std::string> wrapper)
    : target(target_command(std::move(wrapper))),
      thread(target.pid().value),
      words_(std::stoull(target.answer())) {}

void EngineHarness::open(const std::string& name, const capture::Settings& settings) {
    engine = name == "bpf" ? capture::open_bpf(settings, sink) : capture::open_perf(settings, sink);
}

std::uint64_t EngineHarness::ask(const std::string& command) {
    return std::stoull(target.ask(command + "\n"));
}

arch::Slot EngineHarness::slot(int index, Access access) const {
    return {{word(index), word(index + 1)}, access};
}

void EngineHarness::cover(const std::vector<arch::Slot>& slots, capture::Reach reach) {
    EXPECT_TRUE(engine->report_events_of(thread));
    EXPECT_TRUE(engine->cover(thread, slots, reach));
}

void EngineHarness::drain(const std::function<void(const capture::Event&)>& take) {
    const std::uint64_t asked_ns = os::now_ns();
    engine->sync();
    bool ticked = false;
    bool ordered = true;
    sink.take = [&](const capture::Event& event) {
        ordered &= std::exchange(latest_ns_, event.time_ns) <= event.time_ns;
        ticked = std::holds_alternative<capture::Tick>(event.what);
        take(event);
    };
    while (engine->deliver_next()) continue;
    sink.take = nullptr;
    EXPECT_TRUE(ordered);
    EXPECT_TRUE(ticked);
    EXPECT_GE(latest_ns_, asked_ns);
}

Harvest EngineHarness::harvest() {
    Harvest harvest;
    drain([&](const capture::Event& event) {
        if (const auto* trap = std::get_if<capture::MemoryAccess>(&event.what)) {
            harvest.traps.push_back(keep(event, *trap));
        } else if (const auto* dropped = std::get_if<capture::Dropped>(&event.what)) {
            harvest.dropped.traps += dropped->traps;
            harvest.dropped.others += dropped->others;
        } else if (const auto* mapped = std::get_if<capture::Mapped>(&event.what)) {
            if ((mapped->mapping.protection & PROT_EXEC) != 0) harvest.others.push_back(event);
        } else if (!std::holds_alternative<capture::Tick>(event.what) &&
                   !std::holds_alternative<capture::PageFault>(event.what)) {
            harvest.others.push_back(event);
        }
    });
    return harvest;
}

}  // namespace trapline::testing
