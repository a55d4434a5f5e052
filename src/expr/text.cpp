#include "expr/text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "expr/languages/language.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Storage;
using debuginfo::Type;
using ByteSpan = std::span<const std::byte>;

/// A copy of some bytes, as if they were at address 0.
class CopiedBytes final : public Memory {
public:
    explicit CopiedBytes(ByteSpan bytes) : bytes_(bytes) {}

    std::size_t read_some(Address address, std::span<std::byte> into) override {
        const ByteSpan rest = bytes_.subspan(std::min<Address>(address, bytes_.size()));
        const std::size_t count = std::min(rest.size(), into.size());
        std::copy_n(rest.begin(), count, into.begin());
        return count;
    }

private:
    ByteSpan bytes_;
};

bool is_aggregate(const Place& place) {
    const Type* type = place.type.get();
    return type != nullptr && !place.formula && !type->is_text() &&
           (type->kind == Type::Kind::record || (type->kind == Type::Kind::array && type->element->size > 0));
}

class TextWriter {
public:
    TextWriter(Memory& memory, const Containers* containers) : memory_(memory), containers_(containers) {}

    std::string take() { return std::move(text_); }

    void write(const Place& place, const Storage& storage) {
        // A holder adds no character of its own, and may hold itself.
        constexpr int deepest = 32;
        const auto closed = containers_ == nullptr && is_aggregate(place)
                                ? Language::of(place.type.get()).closed_container(place.type)
                                : std::nullopt;
        const Container* container = containers_ != nullptr ? containers_->known(place.type)
                                     : closed               ? &*closed
                                                            : nullptr;
        if (++depth_ > deepest)
            text_ += "...";
        else if (container != nullptr && container->entries)
            write_container(*container, *place.type, storage);
        else if (container != nullptr && container->pointer)
            write(Found{storage.from(container->pointer.offset), container->pointer.type});
        else if (!is_aggregate(place))
            write_scalar(place, storage);
        else if (place.type->kind == Type::Kind::array)
            write_array(place, storage);
        else if (!place.type->variants.empty())
            write_variant(*place.type, storage);
        else
            write_record(place, storage);
        --depth_;
    }

private:
    void write(const Found& found) {
        write({{0, found.type ? found.type->size : 0}, {}, found.type}, found.storage);
    }

    /// Calls `write_item` with each index under `count`, for as long as there is room.
    void write_list(const Notation& notation, std::uint64_t count,
                    const std::function<void(std::uint64_t)>& write_item) {
        text_ += notation.open;
        for (std::uint64_t index = 0; index < count; ++index) {
            if (index > 0) text_ += ", ";
            if (text_.size() > longest_text) {
                text_ += "...";
                break;
            }
            write_item(index);
        }
        text_ += notation.close;
    }

    void write_scalar(const Place& place, const Storage& storage) {
        const bool is_text = place.type && place.type->is_text();
        Place shown = place;
        shown.range = {
            0, std::min<std::uint64_t>(place.range.size(), is_text ? longest_text + 1 : longest_text / 3)};
        std::vector<std::byte> bytes(shown.range.size());
        const Value value = storage.read(memory_, bytes) ? value_of(shown, bytes) : Value();
        if (const auto* text = std::get_if<std::string>(&value))
            text_ += quoted_text(*text);
        else if (const auto* real = std::get_if<double>(&value);
                 real != nullptr && bytes.size() == sizeof(float))
            text_ += fmt::format("{}", static_cast<float>(*real));
        else
            text_ += to_string(value) + (bytes.size() < place.range.size() ? "..." : "");
    }

    void write_array(const Place& array, const Storage& storage) {
        const auto& element = array.type->element;
        write_list(Language::of(array.type.get()).list_notation(), array.range.size() / element->size,
                   [&](std::uint64_t index) {
                       write(Found{storage.from(index * element->size), element});
                   });
    }

    void write_record(const Place& record, const Storage& storage) {
        if (record.type->only_declared) {
            text_ += "{?}";
            return;
        }
        const Notation notation = Language::of(record.type.get()).record_notation(*record.type);
        auto members = children_of({{0, record.range.size()}, {}, record.type}, longest_text);
        if (const Field only =
                notation.only_member.empty() ? Field() : Field{record.type}.member({notation.only_member}))
            members = {{{only.offset, only.end()}, fmt::format(".{}", notation.only_member), only.type}};
        // The pointer to a class's virtual table is not in its source.
        std::erase_if(members, [](const Place& member) { return member.path.starts_with("._vptr"); });
        write_list(notation, members.size(), [&](std::uint64_t index) {
            const Place& member = members[index];
            if (!notation.after_name.empty())
                text_ += fmt::format("{}{}", printable(member.path.substr(1)), notation.after_name);
            write(member, storage.from(member.range.begin));
        });
    }

    void write_variant(const Type& record, const Storage& storage) {
        const debuginfo::Variant* held = variant_in(record, {memory_, memory_}, storage);
        write(held != nullptr ? Found{storage.from(held->fields.offset), held->fields.type} : Found{});
    }

    void write_container(const Container& container, const Type& type, const Storage& storage) {
        const Reading reading{memory_, memory_};
        if (container.kind == Container::Kind::text) {
            const auto text = text_in(container, reading, storage, longest_text + 1);
            text_ += text ? quoted_text(*text) : "?";
            return;
        }
        // Each entry takes three characters or more.
        const auto entries = container.entries(reading, storage, longest_text / 3 + 2);
        if (!entries) {
            text_ += '?';
        } else if (container.kind != Container::Kind::holder) {
            write_list(Language::of(&type).list_notation(), entries->size(), [&](std::uint64_t index) {
                const Entry& entry = (*entries)[index];
                if (!entry.key.type) return write(entry.value);
                write_list({}, 2, [&](std::uint64_t side) { write(side == 0 ? entry.key : entry.value); });
            });
        } else if (entries->empty()) {
            text_ += container.empty_word;
        } else {
            write(entries->front().value);
        }
    }

    Memory& memory_;
    const Containers* containers_;
    std::string text_;
    int depth_ = 0;
};

std::string text_of_bytes(const Place& place, ByteSpan bytes) {
    CopiedBytes memory(bytes);
    TextWriter writer(memory, nullptr);
    writer.write(place, {.address = 0});
    return writer.take();
}

/// `0.1` for the `float` that widens to 0.10000000149011612. Empty if the double is as short.
std::string text_of_float(const Value& value) {
    const auto* real = std::get_if<double>(&value);
    const std::string text = real != nullptr ? fmt::format("{}", static_cast<float>(*real)) : "";
    return text != to_string(value) ? text : "";
}

/// `{[17] = 1, [40].x = 2}` for the old and the new bytes: each smallest part of `place` that differs.
void set_differences(Hit& hit, const Place& place, ByteSpan before, ByteSpan after) {
    Place whole = place;
    whole.range = {0, after.size()};
    whole.path.clear();
    std::vector<std::string> olds;
    std::vector<std::string> news;
    std::size_t length = 0;
    for (std::size_t at = 0; at < after.size(); ++at) {
        if (before[at] == after[at]) continue;
        if (length > longest_text) {
            olds.emplace_back("...");
            news.emplace_back("...");
            break;
        }
        const std::byte changed = before[at] ^ after[at];
        Place part = is_aggregate(place) ? part_of(whole, {at, at + 1}, {&changed, 1}) : Place();
        // Of text and of untyped memory, each run of bytes that differ is one part.
        if (!part.type || part.type->is_character) {
            std::size_t end = at + 1;
            while (end < after.size() && before[end] != after[end]) ++end;
            const bool is_text = part.type || (place.type && place.type->is_text());
            part = {{at, end},
                    part.type ? part.path : fmt::format("+{:#x}", at),
                    is_text ? debuginfo::array_of(debuginfo::builtin_type("char"), end - at) : nullptr};
        }
        const auto describe = [&](ByteSpan bytes) {
            return printable(part.path) + " = " +
                   text_of_bytes(part, bytes.subspan(part.range.begin, part.range.size()));
        };
        length +=
            std::max(olds.emplace_back(describe(before)).size(), news.emplace_back(describe(after)).size()) +
            2;
        at = std::max<std::size_t>(at, part.range.end - 1);
    }
    if (news.empty()) return;
    hit.old_text = "{" + join(olds, ", ") + "}";
    hit.new_text = "{" + join(news, ", ") + "}";
}

}  // namespace

std::string quoted_text(std::string_view text) {
    return to_string(std::string(text.substr(0, longest_text))) + (text.size() > longest_text ? "..." : "");
}

std::string with_its_text(const Value& pointer, Memory& memory) {
    const Address start = integer_of(pointer).value_or(0);
    std::string text(start != 0 ? longest_text + 1 : 0, '\0');
    text.resize(memory.read_some(start, std::as_writable_bytes(std::span(text))));
    const std::size_t end = text.find('\0');
    if (end == std::string::npos && text.size() <= longest_text) return {};
    return to_string(pointer) + " " + quoted_text(text.substr(0, end));
}

std::string text_of(const Place& place, const Storage& storage, Memory& memory,
                    const Containers* containers) {
    if (place.type && place.type->kind == Type::Kind::floating && place.range.size() == sizeof(float)) {
        std::array<std::byte, sizeof(float)> bytes{};
        return storage.read(memory, bytes) ? text_of_float(value_of(place, bytes)) : "";
    }
    if (!is_aggregate(place)) return {};
    TextWriter writer(memory, containers);
    writer.write(place, storage);
    return writer.take();
}

void describe_values(Hit& hit, const Place& place, ByteSpan before, ByteSpan after) {
    hit.old_text.clear();
    hit.new_text.clear();
    if (place.formula) {
        std::tie(hit.old_value, hit.new_value) = place.formula->change(before, after);
        return;
    }
    hit.old_value = value_of(place, before);
    hit.new_value = value_of(place, after);
    if (place.type && place.type->is_scalar()) {
        if (place.type->kind == Type::Kind::floating && place.range.size() == sizeof(float)) {
            hit.old_text = text_of_float(hit.old_value);
            hit.new_text = text_of_float(hit.new_value);
        }
        return;
    }
    const bool has_members = is_aggregate(place) && !place.type->only_declared;
    if (has_members && is_known(hit.old_value)) hit.old_text = text_of_bytes(place, before);
    if (has_members && is_known(hit.new_value)) hit.new_text = text_of_bytes(place, after);
    const auto* text = std::get_if<std::string>(&hit.new_value);
    const std::size_t length = has_members       ? std::max(hit.old_text.size(), hit.new_text.size())
                               : text != nullptr ? text->size()
                                                 : after.size() * 3;
    const bool has_variants = place.type && !place.type->variants.empty();
    if (length > longest_text && !has_variants && before.size() == after.size() &&
        after.size() == place.range.size())
        set_differences(hit, place, before, after);
}

}  // namespace trapline::expr
