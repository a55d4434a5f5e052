// libdw's view of one file, over sections that are inflated only when they are needed.
#pragma once

#include <elfutils/libdw.h>

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "debuginfo/compressed_section.hpp"
#include "debuginfo/debug_search.hpp"

namespace trapline::debuginfo {

/// Left to itself, libdw inflates every section on opening, which for libc takes longer than all the rest of
/// a short watch. So whoever reads through `handle` first says what it will read.
class DwarfFile {
public:
    /// `shared` is the file that dwz made, if there is one. `file` and `notices` must outlive this.
    DwarfFile(const ElfFile& file, std::string path, DebugFile shared, Notices& notices);
    DwarfFile(const DwarfFile&) = delete;
    ~DwarfFile();

    /// Null if libdw can make nothing of the file.
    Dwarf* handle() const noexcept { return dwarf_; }

    /// The content of a section, of which at least the first `size` bytes are valid.
    Bytes section(std::string_view name, std::uint64_t size = UINT64_MAX);

    void load_all();

    /// The unit at `offset` in .debug_info. Its entries, their names and their ranges can then be read.
    /// Sets `next` to the offset of the unit after it, or to 0 at the end.
    std::optional<Dwarf_Die> load_unit(Dwarf_Off offset, Dwarf_Off& next);

    /// The line table and file names of the unit that holds `entry` can then be read.
    void load_lines(Dwarf_Die entry);

    /// The entry that an attribute of `entry` refers to, which may be in another unit.
    std::optional<Dwarf_Die> follow(Dwarf_Die entry, unsigned attribute);

    /// The unit that has the entries: for a skeleton, the one in its .dwo file if that can be found.
    Dwarf_Die full_unit(Dwarf_Die unit);

    void warn_broken();
    void warn_of_unread_type();

    /// Has dwz's file been rewritten in place, or has a read of a .dwo file found it cut short?
    bool other_files_overwritten() const noexcept;

private:
    void adopt(const Section& section);
    void load_contribution(std::string_view name, std::uint64_t offset);
    std::optional<Dwarf_Die> open_split_unit(Dwarf_Die skeleton);

    const ElfFile& file_;
    std::string path_;
    Notices& notices_;
    std::map<std::string_view, std::unique_ptr<CompressedSection>> compressed_;
    DebugFile shared_file_;
    std::unique_ptr<DwarfFile> shared_;
    Dwarf* dwarf_ = nullptr;
    std::map<const Dwarf_CU*, Dwarf_Die> full_units_;  ///< By their skeletons.
    std::list<TruncationGuard> split_guards_;
    bool announced_ = false;
};

/// Has the file any DWARF of its own that tells of source code?
bool has_debug_info(const ElfFile& file) noexcept;

}  // namespace trapline::debuginfo
