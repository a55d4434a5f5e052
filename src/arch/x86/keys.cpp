#include "arch/keys.hpp"

#include <cpuid.h>
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/ucontext.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "arch/x86/key_rights.hpp"

namespace trapline::arch {
namespace {

constexpr unsigned rights_component = 9;

using x86::bits_of;
using x86::bits_of_rights;
using x86::our_key_bits;

struct RightsLayout {
    unsigned offset = 0;  ///< Of PKRU in an XSAVE area; 0 unless the kernel has turned keys on.
    unsigned area_size = 0;
};

RightsLayout find_rights_layout() {
    RightsLayout layout;
    unsigned features = 0;
    unsigned unused = 0;
    if (__get_cpuid_count(7, 0, &unused, &unused, &features, &unused) == 0 || (features & bit_OSPKE) == 0)
        return layout;
    __get_cpuid_count(0xd, 0, &unused, &unused, &layout.area_size, &unused);
    __get_cpuid_count(0xd, rights_component, &unused, &layout.offset, &unused, &unused);
    return layout;
}

const RightsLayout& rights_layout() {
    static const RightsLayout layout = find_rights_layout();
    return layout;
}

/// The whole area, since the kernel takes back no less. Empty on failure.
std::vector<std::uint8_t> load_state_area(Tid thread) {
    if (rights_layout().offset == 0) return {};
    std::vector<std::uint8_t> bytes(rights_layout().area_size);
    iovec area{bytes.data(), bytes.size()};
    if (ptrace(PTRACE_GETREGSET, thread.value, NT_X86_XSTATE, &area) != 0 ||
        area.iov_len <= rights_layout().offset)
        return {};
    bytes.resize(area.iov_len);
    return bytes;
}

}  // namespace

bool has_keys() {
    return rights_layout().offset != 0;
}

std::optional<KeyRights> key_rights(Tid thread) {
    const auto bytes = load_state_area(thread);
    if (bytes.empty()) return {};
    const auto* found = std::ranges::find(bits_of_rights, bytes[rights_layout().offset] & our_key_bits);
    return static_cast<KeyRights>(found - bits_of_rights.begin());
}

void set_key_rights(Tid thread, KeyRights rights) {
    auto bytes = load_state_area(thread);
    if (bytes.empty()) return;
    std::uint8_t& bits = bytes[rights_layout().offset];
    bits = (bits & ~our_key_bits) | bits_of(rights);
    // A component that the header does not list is set to zeros.
    constexpr std::size_t header_offset = 512;
    bytes[header_offset + rights_component / 8] |= 1 << rights_component % 8;
    iovec area{bytes.data(), bytes.size()};
    ptrace(PTRACE_SETREGSET, thread.value, NT_X86_XSTATE, &area);
}

void reset_saved_rights(Tid thread, Address sp) {
    const Address pointer = sp + sizeof(Address) + offsetof(ucontext_t, uc_mcontext.fpregs);
    errno = 0;
    const Address saved = ptrace(PTRACE_PEEKDATA, thread.value, pointer, nullptr) + rights_layout().offset;
    const long word = ptrace(PTRACE_PEEKDATA, thread.value, saved, nullptr);
    // The kernel has just written this word for the thread, so ptrace can write it if it can read it.
    if (errno == 0 && (word & our_key_bits) == bits_of(KeyRights::restricted))
        ptrace(PTRACE_POKEDATA, thread.value, saved,
               (word & ~long{our_key_bits}) | bits_of(KeyRights::initial));
}

}  // namespace trapline::arch
