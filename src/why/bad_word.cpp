#include "why/bad_word.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>

#include "os/proc.hpp"
#include "why/named_bytes.hpp"
#include "why/slicer.hpp"

namespace trapline::why {
namespace {

/// Reads the code that runs straight on to the fault, backwards. All that it tells is checked against memory.
class Loads {
public:
    Loads(Program& program, Memory& memory, const arch::Registers& at_fault) noexcept
        : program_(program), memory_(memory), at_fault_(at_fault) {}

    std::optional<arch::Operation> decode(Address pc, arch::Registers registers) {
        std::array<std::byte, arch::longest_operation> bytes{};
        registers.set_ip(pc);
        return arch::operation_of(std::span(bytes).first(memory_.read_some(pc, bytes)), registers, {});
    }

    /// From where the register was loaded, last before `pc`.
    std::optional<Address> source_of(int number, Address pc) {
        const arch::Operation* load = last_to_write(number, pc);
        if (load == nullptr || load->copies.empty() || load->pops) return {};
        pc = load->instruction.begin;
        if (const arch::Location& from = load->copies.front().from; !load->load)
            return from.kind == arch::Location::Kind::general ? source_of(from.number, pc) : std::nullopt;
        arch::Registers then = at_fault_;
        for (const auto& each : {load->load->base, load->load->index}) {
            if (!each || !is_written_since(*each, pc)) continue;
            const auto source = source_of(*each, pc);
            const auto value = source ? memory_.try_read<Address>(*source) : std::nullopt;
            if (!value) return {};
            then.general[*each] = *value;
        }
        return decode(pc, then)->load->range.begin;
    }

private:
    const arch::Operation* last_to_write(int number, Address pc) {
        constexpr int most_instructions = 32;
        for (int i = 0; i < most_instructions; ++i) {
            const auto before = program_.predecessors(pc);
            if (before.size() != 1 || before.front()->flow == arch::Operation::Flow::call) break;
            if (written_part({.operation = *before.front()}, arch::Location::of_register(number)))
                return before.front();
            pc = before.front()->instruction.begin;
        }
        return nullptr;
    }

    bool is_written_since(int number, Address pc) {
        const arch::Operation* last = last_to_write(number, at_fault_.ip());
        return last != nullptr && last->instruction.begin >= pc;
    }

    Program& program_;
    Memory& memory_;
    arch::Registers at_fault_;
};

/// The only word outside the stack of the thread that holds `value`.
std::optional<Address> only_word_with(control::Process& process, Address value, Address sp) {
    constexpr std::uint64_t most_bytes = 64 << 20;
    std::vector<Address> found;
    std::vector<Address> words(os::page_size() * 8);
    std::uint64_t searched = 0;
    for (const os::Mapping& mapping : os::mappings_of(process.pid)) {
        if ((mapping.protection & PROT_WRITE) == 0 || mapping.shared || mapping.range.contains(sp)) continue;
        if ((searched += mapping.range.size()) > most_bytes) return {};
        for (Address next = mapping.range.begin; next < mapping.range.end && found.size() < 2;
             next += words.size() * sizeof value) {
            const std::size_t size =
                std::min<std::uint64_t>(words.size(), (mapping.range.end - next) / sizeof value);
            const std::size_t read =
                process.memory.read_some(next, std::as_writable_bytes(std::span(words).first(size)));
            for (std::size_t i = 0; i < read / sizeof value; ++i)
                if (words[i] == value) found.push_back(next + i * sizeof value);
        }
    }
    return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

}  // namespace

std::string describe_bad_word(Program& program, control::Process& process, const arch::Registers& registers) {
    Loads loads(program, process.memory, registers);
    const auto operation = loads.decode(registers.ip(), registers);
    std::optional<int> base;
    if (operation)
        for (const auto& use : {operation->load, operation->store})
            if (use && use->base && program.mapping_at(registers.general[*use->base]) == nullptr)
                base = use->base;
    if (operation && !base) return {};
    const Address value = base ? registers.general[*base] : registers.ip();
    auto word = base ? loads.source_of(*base, registers.ip()) : std::nullopt;
    if (!word || process.memory.try_read<Address>(*word) != value)
        word = value != 0 ? only_word_with(process, value, registers.sp()) : std::nullopt;
    if (!word) return {};
    expr::AddressNames names(program.space, "");
    learn_frames(names, program, process.memory, registers, *word);
    const auto place = names.at({*word, *word + sizeof value});
    return fmt::format(
        "{} held the bad pointer {:#x}",
        place ? fmt::format("{} (at {:#x})", place->path, *word) : fmt::format("the word at {:#x}", *word),
        value);
}

}  // namespace trapline::why
