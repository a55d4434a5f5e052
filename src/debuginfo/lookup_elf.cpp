#include "debuginfo/lookup_elf.hpp"

#include "arch/abi.hpp"

namespace trapline::debuginfo {
namespace {

struct ElfSection {
    Elf_Scn* handle;
    GElf_Shdr header;
};

std::vector<ElfSection> elf_sections(Elf* elf) {
    std::vector<ElfSection> sections;
    for (ElfSection section{}; (section.handle = elf_nextscn(elf, section.handle)) != nullptr;)
        if (gelf_getshdr(section.handle, &section.header) != nullptr) sections.push_back(section);
    return sections;
}

std::vector<GElf_Phdr> elf_segments(Elf* elf, std::uint32_t type) {
    std::vector<GElf_Phdr> segments;
    GElf_Phdr segment;
    for (int index = 0; gelf_getphdr(elf, index, &segment) != nullptr; ++index)
        if (segment.p_type == type) segments.push_back(segment);
    return segments;
}

std::string_view elf_text(Elf* elf, std::size_t section, std::size_t offset) {
    const char* text = elf_strptr(elf, section, offset);
    return text != nullptr ? text : "";
}

Elf_Scn* find_elf_section(Elf* elf, std::string_view name) {
    std::size_t names = 0;
    if (elf_getshdrstrndx(elf, &names) != 0) return nullptr;
    for (const auto& [handle, header] : elf_sections(elf))
        if (header.sh_type != SHT_NOBITS && elf_text(elf, names, header.sh_name) == name) return handle;
    return nullptr;
}

/// Calls `visit` with each relocation that the loader applies, and the name of its symbol.
template <typename Visitor>
void visit_relocations(Elf* elf, const Visitor& visit) {
    for (const auto& [handle, header] : elf_sections(elf)) {
        if (header.sh_type != SHT_RELA || (header.sh_flags & SHF_ALLOC) == 0) continue;
        Elf_Scn* table = elf_getscn(elf, header.sh_link);
        GElf_Shdr table_header{};
        gelf_getshdr(table, &table_header);
        Elf_Data* symbols = elf_getdata(table, nullptr);
        Elf_Data* data = elf_getdata(handle, nullptr);
        GElf_Rela relocation;
        for (int index = 0; gelf_getrela(data, index, &relocation) != nullptr; ++index) {
            GElf_Sym symbol;
            const auto number = static_cast<int>(GELF_R_SYM(relocation.r_info));
            const bool named = number != 0 && gelf_getsym(symbols, number, &symbol) != nullptr;
            visit(relocation,
                  named ? elf_text(elf, table_header.sh_link, symbol.st_name) : std::string_view());
        }
    }
}

}  // namespace

bool has_own_dwarf(const Module& module) {
    return find_elf_section(module.elf(), ".debug_info") != nullptr;
}

std::optional<std::uint64_t> dynamic_value(const Module& module, std::int64_t tag) {
    Elf_Data* data = elf_getdata(find_elf_section(module.elf(), ".dynamic"), nullptr);
    GElf_Dyn entry;
    for (int index = 0; gelf_getdyn(data, index, &entry) != nullptr; ++index)
        if (entry.d_tag == tag) return entry.d_un.d_val;
    return {};
}

std::string_view soname_of(const Module& module) {
    const auto offset = dynamic_value(module, DT_SONAME);
    return offset ? elf_text(module.elf(), elf_ndxscn(find_elf_section(module.elf(), ".dynstr")), *offset)
                  : "";
}

std::optional<GElf_Phdr> tls_segment_of(const Module& module) {
    const auto segments = elf_segments(module.elf(), PT_TLS);
    return segments.empty() ? std::nullopt : std::optional(segments.front());
}

std::span<const std::byte> bytes_at(const Module& module, Range range) {
    std::size_t size = 0;
    const auto* file = reinterpret_cast<const std::byte*>(elf_rawfile(module.elf(), &size));
    for (const GElf_Phdr& segment : elf_segments(module.elf(), PT_LOAD)) {
        const std::uint64_t offset = segment.p_offset + range.begin - segment.p_vaddr;
        if (file != nullptr && Range{segment.p_vaddr, segment.p_vaddr + segment.p_filesz}.contains(range) &&
            offset <= size && range.size() <= size - offset)
            return {file + offset, range.size()};
    }
    return {};
}

std::span<const std::byte> section_named(Elf* elf, std::string_view name) {
    Elf_Scn* section = find_elf_section(elf, name);
    GElf_Shdr header;
    if (gelf_getshdr(section, &header) == nullptr || (header.sh_flags & SHF_COMPRESSED) != 0) return {};
    const Elf_Data* data = elf_getdata(section, nullptr);
    if (data == nullptr || data->d_buf == nullptr) return {};
    return {static_cast<const std::byte*>(data->d_buf), data->d_size};
}

bool binds_dynamically(const Module& module, std::string_view symbol) {
    bool found = false;
    visit_relocations(module.elf(),
                      [&](const GElf_Rela&, std::string_view name) { found |= name == symbol; });
    return found;
}

std::vector<Address> slots_resolved_by(const Module& module, Address resolver) {
    std::vector<Address> slots;
    visit_relocations(module.elf(), [&](const GElf_Rela& relocation, std::string_view) {
        if (arch::is_indirect_relocation(GELF_R_TYPE(relocation.r_info)) &&
            static_cast<Address>(relocation.r_addend) == resolver)
            slots.push_back(relocation.r_offset);
    });
    return slots;
}

}  // namespace trapline::debuginfo
