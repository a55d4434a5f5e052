#include "capture/bpf/kernel_layout.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/btf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>
#include <vector>

#include "os/descriptor.hpp"
#include "os/ring.hpp"
#include "trapline/error.hpp"

namespace trapline::capture {
namespace {

constexpr const char* kernel_btf_path = "/sys/kernel/btf/vmlinux";

Error no_kernel_types(const std::string& why) {
    return {Error::Kind::unsupported, fmt::format("the bpf engine needs {}, which {}", kernel_btf_path, why),
            "use --engine perf, or a kernel with CONFIG_DEBUG_INFO_BTF"};
}

/// The structures and unions of a BTF file.
class KernelTypes {
public:
    explicit KernelTypes(std::string_view file) {
        btf_header header{};
        if (file.size() >= sizeof header) std::memcpy(&header, file.data(), sizeof header);
        const auto section = [&](std::size_t offset, std::size_t size) {
            return file.substr(std::min(header.hdr_len + offset, file.size()), size);
        };
        if (header.magic != BTF_MAGIC) throw no_kernel_types("is not BTF");
        names_ = section(header.str_off, header.str_len);
        index(section(header.type_off, header.type_len));
    }

    std::uint32_t offset_of(std::string_view structure, std::string_view member) const {
        for (const Aggregate& each : aggregates_) {
            if (!is_named(each.name, structure)) continue;
            if (const auto offset = offset_in(*each.type, member)) return *offset;
        }
        throw no_kernel_types(fmt::format("does not describe {}::{}", structure, member));
    }

private:
    struct Aggregate {
        std::uint32_t id;
        std::uint32_t name;
        const btf_type* type;
    };

    bool is_named(std::size_t offset, std::string_view name) const noexcept {
        return offset + name.size() < names_.size() && names_[offset + name.size()] == '\0' &&
               names_.substr(offset, name.size()) == name;
    }

    /// What follows a type's header; nothing for a kind from the future.
    static std::optional<std::size_t> size_after(const btf_type& type) noexcept {
        const std::size_t count = BTF_INFO_VLEN(type.info);
        switch (BTF_INFO_KIND(type.info)) {
        case BTF_KIND_INT:
        case BTF_KIND_VAR:
        case BTF_KIND_DECL_TAG:
            return 4;
        case BTF_KIND_ARRAY:
            return sizeof(btf_array);
        case BTF_KIND_STRUCT:
        case BTF_KIND_UNION:
        case BTF_KIND_DATASEC:
        case BTF_KIND_ENUM64:
            return count * 12;
        case BTF_KIND_ENUM:
        case BTF_KIND_FUNC_PROTO:
            return count * 8;
        default:
            return BTF_INFO_KIND(type.info) <= BTF_KIND_ENUM64 ? std::optional(0) : std::nullopt;
        }
    }

    void index(std::string_view unread) {
        for (std::uint32_t id = 1; unread.size() >= sizeof(btf_type); ++id) {
            const auto* type = reinterpret_cast<const btf_type*>(unread.data());
            const auto size = size_after(*type);
            if (!size || sizeof *type + *size > unread.size()) return;
            const auto kind = BTF_INFO_KIND(type->info);
            if (kind == BTF_KIND_STRUCT || kind == BTF_KIND_UNION)
                aggregates_.push_back({id, type->name_off, type});
            unread.remove_prefix(sizeof *type + *size);
        }
    }

    std::optional<std::uint32_t> offset_in(const btf_type& outer, std::string_view name) const {
        const std::span members(reinterpret_cast<const btf_member*>(&outer + 1), BTF_INFO_VLEN(outer.info));
        for (const btf_member& member : members) {
            const std::uint32_t offset = BTF_MEMBER_BIT_OFFSET(member.offset) / 8;
            if (is_named(member.name_off, name)) return offset;
            if (member.name_off != 0) continue;
            const auto inner = std::ranges::lower_bound(aggregates_, member.type, {}, &Aggregate::id);
            if (inner == aggregates_.end() || inner->id != member.type) continue;
            if (const auto within = offset_in(*inner->type, name)) return offset + *within;
        }
        return {};
    }

    std::string_view names_;
    std::vector<Aggregate> aggregates_;  ///< By id.
};

TraplineLayout layout_from(std::string_view file) {
    const KernelTypes types(file);
    return {.task_mm = types.offset_of("task_struct", "mm"),
            .task_thread_pid = types.offset_of("task_struct", "thread_pid"),
            .task_group_leader = types.offset_of("task_struct", "group_leader"),
            .task_real_parent = types.offset_of("task_struct", "real_parent"),
            .task_thread_pointer = types.offset_of("task_struct", "thread") +
                                   types.offset_of("thread_struct", trapline_thread_pointer_member),
            .mm_start_stack = types.offset_of("mm_struct", "start_stack"),
            .pid_level = types.offset_of("pid", "level"),
            .pid_numbers = types.offset_of("pid", "numbers")};
}

/// Only recent kernels allow it.
std::optional<os::MappedMemory> map_kernel_btf() {
    const auto file = os::Descriptor::open(kernel_btf_path, O_RDONLY);
    struct stat status {};
    if (!file || fstat(file.get(), &status) != 0) return {};
    try {
        return os::MappedMemory(file.get(), status.st_size, PROT_READ, MAP_PRIVATE);
    } catch (const Error&) {
        return {};
    }
}

}  // namespace

TraplineLayout read_kernel_layout() {
    if (const auto mapped = map_kernel_btf())
        return layout_from({mapped->as<char>(), mapped->bytes().size()});
    if (const auto text = os::read_file(kernel_btf_path)) return layout_from(*text);
    throw no_kernel_types("cannot be read");
}

}  // namespace trapline::capture
