#include "arch/decoder.hpp"

#include <cstring>
#include <unordered_map>

#include "arch/arm64/flow.hpp"
#include "arch/arm64/load_store.hpp"
#include "arch/arm64/text.hpp"

namespace trapline::arch {
namespace arm64 {
namespace {

struct Site {
    std::uint32_t word = 0;
    std::optional<LoadStore> access;
    std::shared_ptr<const std::string> text;
};

constexpr std::uint64_t first_bytes(std::size_t count) noexcept {
    return count >= Patch::capacity ? ~std::uint64_t{0} : (std::uint64_t{1} << count) - 1;
}

void add_atomic(const LoadStore& instruction, const General& registers, Effect& effect) {
    // Two words are too many for an `Update`.
    if (instruction.total_size() > sizeof(std::uint64_t)) return;
    const auto joined = [&](std::uint8_t first) {
        const std::uint64_t low = data_register(registers, first);
        return instruction.count == 1 ? low : (low & UINT32_MAX) | data_register(registers, first + 1) << 32;
    };
    effect.update = {static_cast<std::uint8_t>(instruction.atomic), joined(instruction.data[0]),
                     joined(instruction.result)};
}

void add_values(const LoadStore& instruction, const General& registers, const Slot& slot, VectorState vectors,
                Effect& effect) {
    Patch& after = effect.after;
    if (instruction.kind == LoadStore::Kind::zero_block) {
        after.address = std::max(after.address, slot.range.begin & ~(Patch::capacity - 1));
        after.bytes = {};
        after.known = first_bytes(effect.touched->size());
    } else if (instruction.access == Access::write || instruction.atomic == Atomic::swp) {
        if (gather_data(instruction, registers, vectors, after.bytes))
            after.known = first_bytes(instruction.total_size());
    } else if (instruction.kind == LoadStore::Kind::atomic) {
        add_atomic(instruction, registers, effect);
    }
}

}  // namespace
}  // namespace arm64

struct Decoder::State {
    Code& code;
    std::unordered_map<Address, arm64::Site> sites;

    /// Null if there is no code. The word is read each time: other code may have taken its place.
    const arm64::Site* site_at(Address address) {
        constexpr std::size_t most_sites = 1 << 16;
        const auto word =
            address % instruction_alignment == 0 ? code.try_read<std::uint32_t>(address) : std::nullopt;
        if (!word) return nullptr;
        if (sites.size() > most_sites) sites.clear();
        arm64::Site& site = sites[address];
        if (!site.text || site.word != *word)
            site = {*word, arm64::decode_load_store(*word),
                    std::make_shared<const std::string>(arm64::text_of(*word, address))};
        return &site;
    }
};

Decoder::Decoder(Code& code) : state_(new State{code}) {}

Decoder::~Decoder() = default;

bool Decoder::explain(const Registers& registers, const Slot& slot, Memory& /*memory*/, VectorState vectors,
                      Effect& effect) {
    const arm64::Site* site = state_->site_at(registers.ip());
    if (site == nullptr || (slot.access != Access::execute && !site->access)) return false;
    effect.instruction = registers.ip();
    if (effect.text != site->text) effect.text = site->text;
    effect.access = Access::execute;
    effect.touched.reset();
    effect.spurious = effect.exclusive = false;
    effect.before.known = effect.after.known = 0;
    effect.update = {};
    if (slot.access == Access::execute) return true;

    const arm64::LoadStore& instruction = *site->access;
    effect.access = instruction.access;
    effect.exclusive = instruction.kind == arm64::LoadStore::Kind::exclusive;
    effect.touched = arm64::touched_by(instruction, registers.general, arm64::zero_block_size());
    if (!effect.touched) return true;
    effect.spurious = !effect.touched->overlaps(slot.range);
    effect.after.address = effect.touched->begin;
    // A thread's saved vector registers are those of its own code, not the kernel's.
    arm64::add_values(instruction, registers.general, slot,
                      is_kernel_address(registers.ip()) ? VectorState() : vectors, effect);
    return true;
}

bool Decoder::preview(const Registers& registers, VectorState vectors, Preview& preview) {
    using Kind = arm64::LoadStore::Kind;
    const arm64::Site* site = state_->site_at(registers.ip());
    if (site == nullptr) return false;
    preview = {.length = arm64::instruction_size, .text = site->text};
    preview.resists_step = arm64::is_syscall(site->word);
    if (!site->access) return true;
    const arm64::LoadStore& instruction = *site->access;
    preview.resists_step = instruction.kind == Kind::exclusive;
    preview.atomic = instruction.kind == Kind::exclusive || instruction.kind == Kind::atomic ||
                     instruction.acquires || instruction.releases;
    const auto touched = arm64::touched_by(instruction, registers.general, arm64::zero_block_size());
    // A load-exclusive is run together with its store.
    preview.complete =
        touched && !(instruction.kind == Kind::exclusive && instruction.access == Access::read);
    if (!touched) return true;
    preview.operands[preview.operand_count++] = {*touched, instruction.access};
    if (instruction.kind != Kind::plain || instruction.access != Access::write ||
        !arm64::gather_data(instruction, registers.general, vectors, preview.stored.bytes))
        return true;
    preview.kind = Preview::Kind::store;
    preview.stored.address = touched->begin;
    preview.stored.known = arm64::first_bytes(touched->size());
    if (instruction.writes_back)
        preview.moved_base = {instruction.base, arm64::base_after(instruction, registers.general)};
    return true;
}

std::shared_ptr<const std::string> Decoder::text_at(Address address) {
    const arm64::Site* site = state_->site_at(address);
    return site != nullptr ? site->text : nullptr;
}

std::optional<std::uint64_t> Update::apply(std::uint64_t old, std::size_t size) const noexcept {
    return arm64::combine(static_cast<arm64::Atomic>(operation), old, operand, flags, size);
}

std::optional<std::uint64_t> Update::undo(std::uint64_t result, std::size_t size) const noexcept {
    const auto atomic = static_cast<arm64::Atomic>(operation);
    if (atomic != arm64::Atomic::add && atomic != arm64::Atomic::eor) return std::nullopt;
    return arm64::combine(atomic, result, atomic == arm64::Atomic::add ? 0 - operand : operand, 0, size);
}

Registers Preview::registers_after(Registers registers, std::uint64_t /*elements*/) const noexcept {
    if (moved_base) registers.general[moved_base->first] = moved_base->second;
    registers.set_ip(registers.ip() + length);
    return registers;
}

}  // namespace trapline::arch
