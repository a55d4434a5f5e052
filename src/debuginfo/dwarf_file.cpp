#include "debuginfo/dwarf_file.hpp"

#include <dwarf.h>
#include <fmt/core.h>
#include <gelf.h>

#include "base/text.hpp"

namespace trapline::debuginfo {
namespace {

/// Makes libelf, and so libdw, see `content` as the uncompressed content of a section.
void replace_content(const Section& section, std::span<std::byte> content) {
    Elf_Data* data = elf_getdata(section.handle, nullptr);
    if (data == nullptr) return;
    data->d_buf = content.data();
    data->d_size = content.size();
    data->d_type = ELF_T_BYTE;
    Elf64_Shdr header = section.header;
    header.sh_flags &= ~std::uint64_t{SHF_COMPRESSED};
    header.sh_size = content.size();
    gelf_update_shdr(section.handle, &header);
}

std::string attribute_text(Dwarf_Die& entry, unsigned name) {
    Dwarf_Attribute attribute;
    const char* text = dwarf_formstring(dwarf_attr(&entry, name, &attribute));
    return text != nullptr ? text : "";
}

bool is_special_file(const std::string& path) {
    struct stat status {};
    return stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
}

}  // namespace

bool has_debug_info(const ElfFile& file) noexcept {
    return file.section(".debug_info") != nullptr || file.section(".zdebug_info") != nullptr;
}

DwarfFile::DwarfFile(const ElfFile& file, std::string path, DebugFile shared, Notices& notices)
    : file_(file), path_(std::move(path)), notices_(notices), shared_file_(std::move(shared)) {
    for (const Section& candidate : file.sections()) adopt(candidate);
    dwarf_ = dwarf_begin_elf(file.elf(), DWARF_C_READ, nullptr);
    if (dwarf_ == nullptr && has_debug_info(file)) warn_broken();
    if (dwarf_ == nullptr || !shared_file_.file) return;
    shared_ = std::make_unique<DwarfFile>(*shared_file_.file, shared_file_.path, DebugFile(), notices);
    shared_->load_all();
    if (shared_->handle() != nullptr) dwarf_setalt(dwarf_, shared_->handle());
}

DwarfFile::~DwarfFile() {
    dwarf_end(dwarf_);
}

void DwarfFile::adopt(const Section& section) {
    // libdw would follow the link itself, and take whatever it found there.
    if (section.name == ".gnu_debugaltlink") replace_content(section, {});
    if (!section.name.starts_with(".debug_")) return;
    if ((section.header.sh_flags & SHF_COMPRESSED) != 0) {
        auto content = compressed_.contains(section.name)
                           ? nullptr
                           : CompressedSection::open(section.bytes, file_.width());
        replace_content(section, content ? content->bytes() : std::span<std::byte>());
        if (!content) return warn_broken();
        compressed_.emplace(section.name, std::move(content));
    }
}

void DwarfFile::warn_broken() {
    notices_.warn(fmt::format("the debug information in {} is broken; some names and lines will be missing",
                              printable(path_)));
}

Bytes DwarfFile::section(std::string_view name, std::uint64_t size) {
    constexpr std::uint64_t slow_size = 64 << 20;
    const auto found = compressed_.find(name);
    if (found == compressed_.end()) {
        const Section* plain = file_.section(name);
        return plain != nullptr && (plain->header.sh_flags & SHF_COMPRESSED) == 0 ? plain->bytes : Bytes();
    }
    CompressedSection& content = *found->second;
    std::optional<SlowWork> work;
    if (std::min<std::uint64_t>(size, content.bytes().size()) >= slow_size &&
        !std::exchange(announced_, true))
        work.emplace(notices_, fmt::format("inflating the debug information of {}", printable(path_)));
    if (content.inflate_to(size)) return content.bytes();
    warn_broken();
    return {};
}

void DwarfFile::load_all() {
    for (const auto& [name, content] : compressed_) section(name);
}

/// Units and line tables both start with their length.
void DwarfFile::load_contribution(std::string_view name, std::uint64_t offset) {
    constexpr std::uint64_t longest_length = 12;
    if (!compressed_.contains(name)) return;
    const auto length = object_at<std::uint32_t>(section(name, offset + longest_length), offset);
    if (length) section(name, *length == UINT32_MAX ? UINT64_MAX : offset + longest_length + *length);
}

std::optional<Dwarf_Die> DwarfFile::load_unit(Dwarf_Off offset, Dwarf_Off& next) {
    for (const auto* name : {".debug_abbrev", ".debug_str", ".debug_line_str", ".debug_str_offsets",
                             ".debug_addr", ".debug_ranges", ".debug_rnglists"})
        section(name);
    load_contribution(".debug_info", offset);
    std::size_t header_size = 0;
    const int result = dwarf_next_unit(dwarf_, offset, &next, &header_size, nullptr, nullptr, nullptr,
                                       nullptr, nullptr, nullptr);
    Dwarf_Die unit;
    if (result == 0 && next > offset && dwarf_offdie(dwarf_, offset + header_size, &unit) != nullptr &&
        dwarf_tag(&unit) != DW_TAG_invalid)
        return unit;
    if (result <= 0 && dwarf_ != nullptr) warn_broken();
    next = 0;
    return {};
}

void DwarfFile::load_lines(Dwarf_Die entry) {
    Dwarf_Die unit;
    Dwarf_Attribute attribute;
    Dwarf_Word offset = 0;
    if (dwarf_diecu(&entry, &unit, nullptr, nullptr) != nullptr &&
        dwarf_formudata(dwarf_attr_integrate(&unit, DW_AT_stmt_list, &attribute), &offset) == 0)
        load_contribution(".debug_line", offset);
}

std::optional<Dwarf_Die> DwarfFile::follow(Dwarf_Die entry, unsigned attribute) {
    Dwarf_Attribute reference;
    if (dwarf_attr(&entry, attribute, &reference) == nullptr) return {};
    if (dwarf_whatform(&reference) == DW_FORM_ref_addr) section(".debug_info");
    if (dwarf_whatform(&reference) == DW_FORM_ref_sig8) load_all();
    Dwarf_Die target;
    if (dwarf_formref_die(&reference, &target) == nullptr) return {};
    return target;
}

Dwarf_Die DwarfFile::full_unit(Dwarf_Die unit) {
    const auto name = attribute_text(unit, DW_AT_dwo_name) + attribute_text(unit, DW_AT_GNU_dwo_name);
    if (name.empty()) return unit;
    // libdw opens these places without a look at what is there, and would wait for ever on a pipe.
    const auto beside = folder_of(real_path(file_.descriptor()));
    const auto built_in = attribute_text(unit, DW_AT_comp_dir) + "/";
    const std::array places{name, beside + name, built_in + name, beside + built_in + name};
    const bool safe = std::ranges::none_of(places, is_special_file);
    Dwarf_Die split{};
    if (safe && dwarf_cu_info(unit.cu, nullptr, nullptr, nullptr, &split, nullptr, nullptr, nullptr) == 0 &&
        split.addr != nullptr)
        return split;
    notices_.warn(
        fmt::format("cannot find the .dwo files of {}; inlined functions and variables will be missing",
                    printable(path_)));
    return unit;
}

}  // namespace trapline::debuginfo
