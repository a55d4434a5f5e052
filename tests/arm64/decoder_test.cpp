// The decoder against the processor, on random instructions from a fixed seed.
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <map>
#include <random>

#include "arch/arm64/flow.hpp"
#include "arch/arm64/text.hpp"
#include "arch/decoder.hpp"
#include "arch/in_handler.hpp"

namespace trapline::testing {
namespace {

namespace a64 = arch::arm64;
using ::testing::ElementsAre;

class OwnCode final : public arch::Code {
public:
    std::size_t read_some(Address address, std::span<std::byte> into) override {
        std::memcpy(into.data(), reinterpret_cast<const void*>(address), into.size());
        return into.size();
    }
    std::optional<Range> function_at(Address /*address*/) override { return {}; }
    bool is_volatile(Address /*address*/) override { return true; }
};

struct MachineState {
    arch::Registers registers;
    std::array<std::uint64_t, 64> vectors;
    std::array<std::byte, 256> memory;
};

/// Runs one instruction on registers of our choice: a signal handler puts them in, and another takes them
/// out.
class Processor {
public:
    Processor() {
        static std::array<std::byte, 1 << 17> stack;
        const stack_t own{.ss_sp = stack.data(), .ss_size = stack.size()};
        sigaltstack(&own, nullptr);
        struct sigaction action {};
        action.sa_sigaction = on_signal;
        action.sa_flags = SA_SIGINFO | SA_ONSTACK;
        for (const int signal : signals) sigaction(signal, &action, nullptr);
    }
    ~Processor() {
        for (const int signal : signals) std::signal(signal, SIG_DFL);
        munmap(code_, 8);
    }

    static Range memory() {
        const auto begin = reinterpret_cast<Address>(area.data());
        return {begin, begin + area.size()};
    }

    Address load(std::uint32_t word) const {
        code_[0] = word;
        std::memcpy(&code_[1], arch::breakpoint_instruction.data(), sizeof word);
        __builtin___clear_cache(reinterpret_cast<char*>(code_), reinterpret_cast<char*>(code_ + 2));
        return reinterpret_cast<Address>(code_);
    }

    /// Returns the signal that ends it: SIGTRAP if it has run, and SIGUSR1 if `by_replay` is refused.
    static int run(MachineState& state, bool by_replay) {
        current = &state;
        replays = by_replay;
        area = state.memory;
        const int signal = sigsetjmp(home, 1);
        if (signal == 0) raise(SIGUSR1);
        state.memory = area;
        return signal;
    }

private:
    static constexpr std::array signals{SIGUSR1, SIGTRAP, SIGILL, SIGSEGV, SIGBUS};

    static void on_signal(int signal, siginfo_t* /*info*/, void* raw) {
        auto& context = *static_cast<ucontext_t*>(raw);
        auto& vectors = reinterpret_cast<fpsimd_context*>(context.uc_mcontext.__reserved)->vregs;
        if (signal == SIGUSR1) {
            std::copy_n(current->registers.general.begin(), 31, context.uc_mcontext.regs);
            context.uc_mcontext.sp = current->registers.sp();
            context.uc_mcontext.pc = current->registers.ip();
            std::memcpy(vectors, current->vectors.data(), sizeof vectors);
            if (!replays || arch::replay_access(context)) return;
        }
        current->registers.general = arch::registers_in(context).general;
        std::memcpy(current->vectors.data(), vectors, sizeof vectors);
        siglongjmp(home, signal);
    }

    alignas(256) static inline decltype(MachineState::memory) area;
    static inline MachineState* current = nullptr;
    static inline bool replays = false;
    static inline sigjmp_buf home;
    std::uint32_t* code_ = static_cast<std::uint32_t*>(
        mmap(nullptr, 8, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
};

/// The fixed bits of each group of loads and stores.
struct Group {
    const char* name;
    std::uint32_t mask;
    std::uint32_t value;
};

constexpr std::array<Group, 11> groups{{{"unsigned offset", 0x3b000000, 0x39000000},
                                        {"unscaled or indexed", 0x3b200000, 0x38000000},
                                        {"register offset", 0x3b204c00, 0x38204800},
                                        {"pair", 0x3a000000, 0x28000000},
                                        {"atomic", 0x3f200c00, 0x38200000},
                                        {"ordered", 0x3fbf7c00, 0x089f7c00},
                                        {"compare", 0x3f207c00, 0x08207c00},
                                        {"ordered unscaled", 0x3f200c00, 0x19000000},
                                        {"structures", 0xbf200000, 0x0c000000},
                                        {"one structure", 0xbf800000, 0x0d800000},
                                        {"structures, no offset", 0xbe9f0000, 0x0c000000}}};

/// The architecture leaves open what happens if one register has two of these roles.
bool is_predictable(const a64::LoadStore& instruction) {
    const auto data = std::span(instruction.data).first(instruction.count);
    const bool base_is_data = !instruction.vector && std::ranges::count(data, instruction.base) != 0;
    // A store-exclusive fails on its own.
    return instruction.kind != a64::LoadStore::Kind::exclusive &&
           instruction.index.number != instruction.base && !(instruction.writes_back && base_is_data) &&
           !(instruction.count == 2 && data[0] == data[1]);
}

/// Random, but for a base that leads into the processor's memory. Nothing if the stack pointer cannot.
std::optional<MachineState> state_for(const a64::LoadStore& instruction, Address ip,
                                      std::mt19937_64& random) {
    MachineState state;
    for (auto& value : state.registers.general) value = random();
    for (auto& value : state.vectors) value = random();
    for (std::size_t i = 0; i < state.memory.size(); i += 8)
        std::memcpy(&state.memory[i], &state.vectors[random() % 64], 8);
    const bool must_align =
        instruction.atomic != a64::Atomic::none || instruction.acquires || instruction.releases;
    const Address wanted =
        Processor::memory().begin + 64 + (must_align || random() % 2 == 0 ? 16 : random() % 64);
    auto& general = state.registers.general;
    if (instruction.atomic == a64::Atomic::cas && random() % 2 == 0)
        for (std::size_t i = 0; i < instruction.count; ++i)
            std::memcpy(&general[instruction.result + i],
                        &state.memory[wanted - Processor::memory().begin + i * instruction.size],
                        instruction.size);
    general[instruction.base] += wanted - a64::address_of(instruction, general);
    state.registers.set_ip(ip);
    if (instruction.base == a64::zero_register && state.registers.sp() % 16 != 0) return {};
    return state;
}

/// The memory as the decoder says that it will be.
decltype(MachineState::memory) foretold(const MachineState& before, const arch::Effect& effect,
                                        const MachineState& after) {
    auto memory = before.memory;
    const Range touched = effect.touched.value();
    const std::size_t offset = touched.begin - Processor::memory().begin;
    if (effect.update) {
        std::uint64_t value = 0;
        std::memcpy(&value, &memory[offset], touched.size());
        value = effect.update.apply(value, touched.size()).value();
        std::memcpy(&memory[offset], &value, touched.size());
    } else if (writes(effect.access)) {
        // Only a comparison of 16 bytes may leave it open.
        const bool is_open = effect.access == Access::read_write && touched.size() == 16;
        EXPECT_EQ(std::popcount(effect.after.known), is_open ? 0 : touched.size());
        std::memcpy(&memory[offset], is_open ? &after.memory[offset] : effect.after.bytes.data(),
                    touched.size());
    }
    return memory;
}

TEST(Arm64Decoder, ForetellsAndReplaysWhatTheProcessorDoes) {
    const Processor processor;
    OwnCode code;
    arch::Decoder decoder(code);
    std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    std::map<std::string, int> runs;
    int replays = 0;
    for (int round = 0; round < 6000; ++round) {
        const Group& group = groups[round % groups.size()];
        const auto word = (static_cast<std::uint32_t>(random()) & ~group.mask) | group.value;
        const auto instruction = a64::decode_load_store(word);
        if (!instruction || instruction->kind == a64::LoadStore::Kind::unlocated ||
            !is_predictable(*instruction))
            continue;
        const auto before = state_for(*instruction, processor.load(word), random);
        if (!before) continue;
        MachineState after = *before;
        const int signal = Processor::run(after, false);
        if (signal == SIGILL) continue;
        SCOPED_TRACE(a64::text_of(word, 0));
        ASSERT_EQ(signal, SIGTRAP);
        ++runs[group.name];

        const auto vectors = std::as_bytes(std::span(before->vectors));
        arch::Effect effect;
        ASSERT_TRUE(decoder.explain(before->registers, {Processor::memory(), Access::read_write}, code,
                                    vectors, effect));
        ASSERT_TRUE(foretold(*before, effect, after) == after.memory);
        arch::Preview preview;
        ASSERT_TRUE(decoder.preview(before->registers, vectors, preview));
        ASSERT_TRUE(preview.kind != arch::Preview::Kind::store ||
                    preview.registers_after(before->registers) == after.registers);

        MachineState replayed = *before;
        if (Processor::run(replayed, true) == SIGUSR1) continue;
        ++replays;
        ASSERT_EQ(replayed.registers.general, after.registers.general);
        ASSERT_TRUE(replayed.vectors == after.vectors && replayed.memory == after.memory);
    }
    for (const char* name :
         {"unsigned offset", "unscaled or indexed", "register offset", "pair", "structures", "one structure"})
        EXPECT_GT(runs[name], 50) << name;
    EXPECT_GT(replays, 1000);
}

TEST(Arm64Decoder, KeepsWithinItsBoundsOnAnyWord) {
    std::mt19937 random(2);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
    for (int round = 0; round < 100'000; ++round) {
        const auto word = static_cast<std::uint32_t>(random());
        const auto found = a64::decode_load_store(word);
        if (!found) continue;
        const bool fits = found->total_size() <= arch::Patch::capacity && found->lane + found->size <= 16 &&
                          (found->vector || found->size <= 8) && !a64::decode_branch(word, 0);
        if (!fits) FAIL() << std::hex << word;
    }
}

TEST(Arm64Decoder, SpellsWhatCapstoneDoesNotKnow) {
    EXPECT_EQ(a64::text_of(0xf8e00020, 0), "ldaddal x0, x0, [x1]");
    EXPECT_EQ(a64::text_of(0x08e0fc41, 0), "casalb w0, w1, [x2]");
    EXPECT_EQ(a64::text_of(0x48207fe2, 0), "casp x0, x1, x2, x3, [sp]");
    EXPECT_EQ(a64::text_of(0xffffffff, 0), ".inst 0xffffffff");
}

/// The exits of the sequence that `words` begin with, as indexes; and then -1 if it may spin.
std::vector<int> exits_of(std::initializer_list<std::uint32_t> words) {
    constexpr std::uint32_t ret = 0xd65f03c0;
    std::vector<std::uint32_t> room(80, ret);
    std::ranges::copy(words, &room[40]);
    OwnCode code;
    const auto start = reinterpret_cast<Address>(&room[40]);
    const a64::Sequence sequence = a64::sequence_from(start, code);
    std::vector<int> exits;
    for (const Address exit : std::span(sequence.exits).first(sequence.exit_count))
        exits.push_back(static_cast<int>(exit - start) / 4);
    std::ranges::sort(exits);
    if (sequence.may_spin) exits.push_back(-1);
    return exits;
}

TEST(Arm64Decoder, FindsEachWayOutOfAnExclusiveSequence) {
    constexpr std::uint32_t load = 0xc85f7c01, store = 0xc8027c01, add = 0x91000421;
    const auto branch_by = [](int instructions) { return 0xb5000001 | (instructions & 0x7ffff) << 5; };
    EXPECT_THAT(exits_of({load, add, store, branch_by(-3)}), ElementsAre(3));
    EXPECT_THAT(exits_of({load, branch_by(3), store, branch_by(-3)}), ElementsAre(3, 4));
    EXPECT_THAT(exits_of({load, branch_by(3), store, branch_by(-3), store}), ElementsAre(3, 5));
    EXPECT_THAT(exits_of({load, branch_by(-1), store}), ElementsAre(3, -1));
    EXPECT_THAT(exits_of({load, add}), ElementsAre(1));
}

}  // namespace
}  // namespace trapline::testing
