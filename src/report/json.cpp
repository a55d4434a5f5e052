#include "report/json.hpp"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/overloaded.hpp"
#include "base/text.hpp"
#include "trapline/report.hpp"

namespace trapline::report {
namespace {

/// Does `text` start with one of U+EF80 to U+EFFF, which stand for stray bytes?
bool starts_with_stand_in(std::string_view text) {
    return text.size() >= 3 && (text.starts_with("\xee\xbe") || text.starts_with("\xee\xbf"));
}

bool needs_no_escape(unsigned char byte) {
    return byte >= 0x20 && byte < 0x7f && byte != '"' && byte != '\\' && byte != '<';
}

/// Appends the first character of `text`, and returns its length.
std::size_t append_escaped(std::string& out, std::string_view text) {
    const auto byte = static_cast<unsigned char>(text[0]);
    const std::size_t length = utf8_length(text);
    if (length == 0 || starts_with_stand_in(text)) {
        out += "\\uef" + hex_bytes(text.substr(0, 1));
        return 1;
    }
    if (byte == '"' || byte == '\\')
        (out += '\\') += text[0];
    else if (length == 1 || (byte == 0xc2 && static_cast<unsigned char>(text[1]) < 0xa0))
        out += "\\u00" + hex_bytes(text.substr(length - 1, 1));
    else
        out += text.substr(0, length);
    return length;
}

void append_digits(std::string& out, std::integral auto integer, int base = 10) {
    std::array<char, 24> digits;
    out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), integer, base).ptr - digits.data());
}

template <typename Number>
std::optional<Number> parse_whole(std::string_view text) {
    Number number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc{} || end != text.data() + text.size()) return {};
    return number;
}

Value float_from(const Value& plain) {
    if (const auto* integer = std::get_if<std::int64_t>(&plain)) return static_cast<double>(*integer);
    if (const auto* integer = std::get_if<std::uint64_t>(&plain)) return static_cast<double>(*integer);
    if (const auto* text = std::get_if<std::string>(&plain))
        if (const auto number = parse_whole<double>(*text)) return *number;
    return plain;
}

Value bytes_from(const std::string& hex) {
    Bytes bytes;
    for (std::size_t i = 0; i < hex.size(); i += 2) {
        const auto byte = parse_unsigned(std::string_view(hex).substr(i, 2), 16);
        if (!byte) return hex;
        bytes.data += static_cast<char>(*byte);
    }
    return bytes;
}

}  // namespace

void JsonWriter::separate() {
    if (out_.empty()) return;
    const char last = out_.back();
    if (last != '{' && last != '[' && last != ':' && last != '\n') out_ += ',';
}

JsonWriter& JsonWriter::open(char bracket) {
    separate();
    out_ += bracket;
    return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
    out_ += bracket;
    return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
    separate();
    ((out_ += '"') += name) += "\":";
    return *this;
}

JsonWriter& JsonWriter::quoted_key(std::string_view name) {
    string(name);
    out_ += ':';
    return *this;
}

JsonWriter& JsonWriter::raw(std::string_view json) {
    separate();
    out_ += json;
    return *this;
}

JsonWriter& JsonWriter::signed_number(std::int64_t integer) {
    separate();
    append_digits(out_, integer);
    return *this;
}

JsonWriter& JsonWriter::unsigned_number(std::uint64_t integer) {
    separate();
    append_digits(out_, integer);
    return *this;
}

JsonWriter& JsonWriter::string(std::string_view text) {
    open('"');
    while (!text.empty()) {
        std::size_t plain = 0;
        while (plain < text.size() && needs_no_escape(text[plain])) ++plain;
        out_.append(text.data(), plain);
        text.remove_prefix(plain);
        if (!text.empty()) text.remove_prefix(append_escaped(out_, text));
    }
    return close('"');
}

JsonWriter& JsonWriter::address(std::optional<Address> address) {
    if (!address) return null();
    raw("\"0x");
    append_digits(out_, *address, 16);
    return close('"');
}

JsonWriter& JsonWriter::value(const Value& value) {
    std::visit(Overloaded{
                   [&](std::monostate) { null(); },
                   [&](bool truth) { boolean(truth); },
                   [&](std::int64_t integer) { number(integer); },
                   [&](std::uint64_t integer) { number(integer); },
                   [&](double real) {
                       std::string text = std::isnan(real) ? "nan" : fmt::format("{}", real);
                       if (text.find_first_of(".en") == std::string::npos) text += ".0";
                       std::isfinite(real) ? raw(text) : string(text);
                   },
                   [&](Pointer pointer) { address(pointer.address); },
                   [&](const Enumerator& enumerator) { string(enumerator.name); },
                   [&](const std::string& text) { string(text); },
                   [&](const Bytes& bytes) { string(hex_bytes(bytes.data)); },
               },
               value);
    return *this;
}

JsonWriter& JsonWriter::frame(const Frame& frame) {
    key("function").string_or_null(frame.function).key("file").string_or_null(frame.file).key("line");
    frame.line != 0 ? number(frame.line) : null();
    key("module").string_or_null(frame.module).key("address").address(frame.address);
    key("inlined").boolean(frame.inlined);
    if (frame.offset != 0) key("offset").address(frame.offset);
    if (frame.tail_call) key("tail_call").boolean(true);
    if (frame.kernel) key("kernel").boolean(true);
    if (!frame.aliases.empty()) {
        key("aliases").open('[');
        for (const std::string& alias : frame.aliases) string(alias);
        close(']');
    }
    if (!frame.source.empty()) key("source").string(frame.source);
    if (!frame.language.empty()) key("language").string(frame.language);
    return *this;
}

JsonWriter& JsonWriter::stack(const Stack& stack) {
    open('[');
    for (const Frame& each : stack) open('{').frame(each).close('}');
    return close(']');
}

void restore_bytes(std::string& text) {
    std::size_t kept = text.find('\xee');
    if (kept == std::string::npos) return;
    for (std::size_t i = kept; i < text.size(); ++kept) {
        const bool stray = starts_with_stand_in(std::string_view(text).substr(i));
        text[kept] = stray ? static_cast<char>((text[i + 1] & 3) << 6 | (text[i + 2] & 0x3f)) : text[i];
        i += stray ? 3 : 1;
    }
    text.resize(kept);
}

std::string kind_of(const Value& value) {
    // Tools such as jq round integers past this, so the kind repeats their digits.
    constexpr std::int64_t exact = std::int64_t{1} << 53;
    if (const auto* integer = std::get_if<std::int64_t>(&value))
        return *integer > exact || *integer < -exact ? fmt::format("signed:{}", *integer) : "";
    if (const auto* integer = std::get_if<std::uint64_t>(&value))
        return *integer > exact ? fmt::format("unsigned:{}", *integer) : "unsigned";
    if (const auto* enumerator = std::get_if<Enumerator>(&value))
        return fmt::format("enum:{}", enumerator->number);
    if (std::holds_alternative<double>(value)) return "float";
    if (std::holds_alternative<Pointer>(value)) return "pointer";
    return std::holds_alternative<Bytes>(value) ? "bytes" : "";
}

Value with_kind(Value plain, std::string_view kind) {
    const std::string_view name = kind.substr(0, kind.find(':'));
    const std::string_view digits = kind.substr(std::min(name.size() + 1, kind.size()));
    const auto* text = std::get_if<std::string>(&plain);
    if (name == "signed") {
        if (const auto integer = parse_whole<std::int64_t>(digits)) return *integer;
    } else if (name == "unsigned") {
        if (const auto integer = parse_unsigned(digits)) return *integer;
        if (const auto* integer = std::get_if<std::int64_t>(&plain))
            return static_cast<std::uint64_t>(*integer);
    } else if (name == "float") {
        return float_from(plain);
    } else if (name == "enum" && text) {
        if (const auto integer = parse_whole<std::int64_t>(digits)) return Enumerator{*text, *integer};
    } else if (name == "pointer" && text && text->starts_with("0x")) {
        if (const auto address = parse_unsigned(std::string_view(*text).substr(2), 16))
            return Pointer{*address};
    } else if (name == "bytes" && text) {
        return bytes_from(*text);
    }
    return plain;
}

}  // namespace trapline::report

namespace trapline {

std::string to_json(const Value& value) {
    std::string json;
    report::JsonWriter(json).value(value);
    return json;
}

std::string to_json(const Stack& stack) {
    std::string json;
    report::JsonWriter(json).stack(stack);
    return json;
}

}  // namespace trapline
