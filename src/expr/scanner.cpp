#include "expr/scanner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/text.hpp"
#include "expr/expression.hpp"
#include "trapline/error.hpp"

namespace trapline::expr {
namespace {

constexpr std::string_view blanks = " \t\r\n";

bool is_one_of(char character, std::string_view set) {
    return set.find(character) != std::string_view::npos;
}

bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

bool is_name_character(char character) {
    const auto lower = static_cast<char>(character | 0x20);
    return (lower >= 'a' && lower <= 'z') || is_digit(character) || is_one_of(character, "_$") ||
           static_cast<unsigned char>(character) >= 0x80;
}

std::size_t word_length(std::string_view text) {
    return std::ranges::find_if_not(text, is_name_character) - text.begin();
}

/// The length of what could be a file's name. A plus counts only when doubled, as in libstdc++.
std::size_t file_name_length(std::string_view text) {
    std::size_t length = 0;
    while (length < text.size()) {
        if (length > 0 && text.substr(length).starts_with("++"))
            length += 2;
        else if (is_name_character(text[length]) || is_one_of(text[length], length > 0 ? "./-" : "./"))
            ++length;
        else
            break;
    }
    return length;
}

/// As in "python3.11".
bool ends_with_version(std::string_view text) {
    const std::size_t dot = text.rfind('.');
    return dot != std::string_view::npos && parse_unsigned(text.substr(dot + 1));
}

/// `operator+=` or `operator new[]`, where it cannot be a C variable in an expression.
std::size_t operator_name_length(std::string_view text) {
    constexpr std::string_view keyword = "operator";
    if (!text.starts_with(keyword)) return 0;
    const std::string_view symbol = text.substr(keyword.size());
    std::size_t length = std::min(symbol.find_first_not_of("+-*/%^&|~!=<>,"), symbol.size());
    for (const std::string_view other : {"()", "[]", " new", " new[]", " delete", " delete[]"})
        if (symbol.starts_with(other)) length = other.size();
    const std::string_view after = symbol.substr(length);
    return length > 0 && (after.starts_with(':') || after.starts_with('(')) ? keyword.size() + length : 0;
}

/// What a compiler calls a scope that has no name: `{lambda(int)#1}`, `{{closure}}`, `<Type as Trait>`.
std::size_t bracketed_name_length(std::string_view text) {
    if (text.find_first_of("{<") != 0) return 0;
    const char close = text.front() == '{' ? '}' : '>';
    int depth = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (text[at] == text.front()) ++depth;
        if (text[at] == close && text[at - 1] != '-' && --depth == 0) return at + 1;
    }
    return 0;
}

/// Gives an integer literal the first type that holds it, as C does.
Datum integer_literal(std::uint64_t number, bool decimal, bool is_unsigned, bool is_long) {
    if (!is_long && !is_unsigned && number <= std::numeric_limits<std::int32_t>::max())
        return {static_cast<std::int64_t>(number), 32};
    if (!is_long && (is_unsigned || !decimal) && number <= std::numeric_limits<std::uint32_t>::max())
        return {number, 32};
    if (!is_unsigned && number <= std::numeric_limits<std::int64_t>::max())
        return {static_cast<std::int64_t>(number)};
    return {number};
}

}  // namespace

std::string quote(std::string_view text, std::size_t focus) {
    constexpr std::size_t width = 100;
    if (text.size() <= width) return "'" + printable(text) + "'";
    const std::size_t begin = std::min(focus - std::min(focus, width / 2), text.size() - width);
    return fmt::format("'{}{}{}'", begin > 0 ? "..." : "", printable(text.substr(begin, width)),
                       begin + width < text.size() ? "..." : "");
}

Scanner::Scanner(std::string_view text) : text_(text) {
    if (text.size() > max_length)
        throw Error(Error::Kind::usage,
                    fmt::format("cannot parse {}: it is {} bytes long, and the limit is {}", quote(text),
                                text.size(), max_length));
}

std::size_t Scanner::position() {
    at_ = std::min(text_.find_first_not_of(blanks, at_), text_.size());
    return at_;
}

std::string_view Scanner::since(std::size_t begin) const {
    const std::string_view text = text_.substr(begin, at_ - begin);
    return text.substr(0, text.find_last_not_of(blanks) + 1);
}

bool Scanner::take(std::string_view symbol) {
    if (!rest().starts_with(symbol)) return false;
    at_ += symbol.size();
    return true;
}

void Scanner::expect(std::string_view symbol) {
    if (!take(symbol)) fail(fmt::format("expected '{}'", symbol));
}

bool Scanner::take_word(std::string_view word) {
    return word_length(rest()) == word.size() && take(word);
}

std::optional<std::string_view> Scanner::identifier() {
    const std::string_view word = rest().substr(0, word_length(rest()));
    if (word.empty() || is_digit(word.front())) return {};
    at_ += word.size();
    return word;
}

Datum Scanner::number() {
    const std::string_view text = rest();
    const char marker = text.size() > 1 && text[0] == '0' ? static_cast<char>(text[1] | 0x20) : '\0';
    const std::size_t prefix = is_one_of(marker, "xb") ? 2 : 0;
    const char* const end = text.data() + text.size();
    std::uint64_t integer = 0;
    const auto whole =
        std::from_chars(text.data() + prefix, end, integer, prefix == 0 ? 10 : (marker == 'x' ? 16 : 2));
    const std::string_view after(whole.ptr, end);
    // In Fortran's `1.and.`, the dot belongs to the operator.
    const bool before_operator =
        after.size() > 2 && after[0] == '.' && word_length(after.substr(1)) > 1 && !is_digit(after[1]) &&
        after.substr(1 + word_length(after.substr(1))).starts_with('.') && !is_digit(after[2]);
    if (prefix == 0 && !after.empty() && is_one_of(after.front(), ".eEdD") && !after.starts_with("..") &&
        !before_operator) {
        // Fortran has a `d` before the exponent of a double.
        std::string digits(text);
        std::ranges::replace_if(
            digits, [](char each) { return is_one_of(each, "dD"); }, 'e');
        double real = 0;
        const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), real);
        if (parsed.ec != std::errc{}) fail("the number is out of range");
        const std::string_view tail = text.substr(parsed.ptr - digits.data());
        const std::string_view suffix = tail.substr(0, word_length(tail));
        const bool is_float = suffix == "f" || suffix == "F" || suffix == "f32" || suffix == "_4";
        // After an underscore Fortran has the kind, which may be a name.
        if (!suffix.empty() && !is_float && suffix != "f64" && !suffix.starts_with('_'))
            fail("malformed number");
        at_ += parsed.ptr - digits.data() + suffix.size();
        return !is_float ? Datum{real} : Datum{static_cast<double>(static_cast<float>(real)), 32};
    }
    if (whole.ec == std::errc::result_out_of_range) fail("the number does not fit in 64 bits");
    const std::string_view suffix = after.substr(0, word_length(after));
    if (whole.ec != std::errc{} || suffix.size() > 3 || suffix.find_first_not_of("uUlL") < suffix.size())
        fail("malformed number", "write decimal digits, or 0x and hex digits");
    if (prefix == 0 && text[0] == '0' && integer > 7)
        fail("a leading zero is ambiguous", "write decimal digits without it, or 0x and hex digits");
    at_ += whole.ptr - text.data() + suffix.size();
    return integer_literal(integer, prefix == 0, suffix.find_first_of("uU") < suffix.size(),
                           suffix.find_first_of("lL") < suffix.size());
}

std::string Scanner::unescaped(char delimiter) {
    constexpr std::string_view letters = "0abefnrtv\\'\"";
    constexpr std::string_view meanings{"\0\a\b\x1b\f\n\r\t\v\\'\"", letters.size()};
    std::string result;
    for (++at_; at_ < text_.size() && text_[at_] != delimiter; ++at_) {
        if (text_[at_] != '\\') {
            result += text_[at_];
            continue;
        }
        const std::string_view escape = text_.substr(at_ + 1, 3);
        const auto code = escape.starts_with('x') ? parse_unsigned(escape.substr(1), 16) : std::nullopt;
        if (!code && (escape.empty() || !is_one_of(escape.front(), letters))) fail("unknown escape");
        result += code ? static_cast<char>(*code) : meanings[letters.find(escape.front())];
        at_ += code ? escape.size() : 1;
    }
    expect({&delimiter, 1});
    return result;
}

std::optional<Datum> Scanner::literal() {
    const std::string_view text = rest();
    if (text.empty()) return {};
    if (text.front() == '"') return Datum{unescaped('"')};
    if (text.front() == '\'') {
        Scanner ahead = *this;
        const std::string characters = ahead.unescaped('\'');
        if (characters.size() != 1 || ahead.rest().starts_with("::")) return {};
        *this = ahead;
        return Datum{std::int64_t{characters.front()}, 32};
    }
    if (!is_digit(text.front())) return {};
    debuginfo::Name scoped;
    if (Scanner(*this).take_file_scope(scoped)) return {};  // As in 7z.so::name.
    return number();
}

bool Scanner::take_file_scope(debuginfo::Name& name) {
    Scanner ahead = *this;
    const bool quoted = ahead.rest().starts_with('\'');
    std::string file(ahead.rest().substr(0, file_name_length(ahead.rest())));
    if (quoted)
        file = ahead.unescaped('\'');
    else
        ahead.at_ += file.size();
    const bool is_scope = ahead.take("::");
    const bool is_module = debuginfo::is_library_name(file) || ends_with_version(file) ||
                           (quoted && file.find_first_of("./-") < file.find_first_of("<{("));
    if (is_scope && name.file.empty() && debuginfo::is_source_name(file))
        name.file = file;
    else if (is_module && name.module.empty() && name.file.empty() &&
             (is_scope || (debuginfo::is_library_name(file) && ahead.rest().starts_with('+'))))
        name.module = file;
    else
        return false;
    *this = ahead;
    return true;
}

/// `Box<int>::count` against `new<limit`: arguments touch their template, hold only what types are written
/// with, and are not followed by an operand.
std::size_t Scanner::template_arguments_length() const {
    const std::string_view text = text_.substr(at_);
    if (!text.starts_with('<') || text.starts_with("<<")) return 0;
    if (constexpr std::string_view shortened = "<...>"; text.starts_with(shortened)) return shortened.size();
    int depth = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
        // In a type, `&&` ends an argument.
        if ((text.substr(at).starts_with("&&") && text.find_first_of(",>", at) != at + 2) ||
            text.substr(at).starts_with("->"))
            return 0;
        if (!is_name_character(text[at]) && !is_one_of(text[at], "<>:,*& ()[]-;")) return 0;
        if (text[at] == '<') ++depth;
        if (text[at] != '>' || --depth > 0) continue;
        const std::size_t next = text.find_first_not_of(blanks, at + 1);
        const bool operand_follows = next < text.size() && is_name_character(text[next]);
        const bool in_operator =
            text.substr(at + 1).starts_with('>') ||
            (text.substr(at + 1).starts_with('=') && !text.substr(at + 1).starts_with("=="));
        return operand_follows || in_operator ? 0 : at + 1;
    }
    return 0;
}

std::optional<std::string> Scanner::name_part() {
    if (rest().starts_with('\'')) {
        std::string part = unescaped('\'');
        if (part.empty()) fail("expected a name inside the quotes");
        return part;
    }
    const std::size_t begin = position();
    if (const std::size_t length = std::max(operator_name_length(rest()), bracketed_name_length(rest()))) {
        at_ += length;
        return std::string(since(begin));
    }
    if (!identifier()) return {};
    at_ += template_arguments_length();
    return std::string(since(begin));
}

/// Those in `get(int) const::live` or `add(int):x`. Before anything else they would be the arguments of a
/// call.
void Scanner::take_parameters(debuginfo::Name& name) {
    const std::string_view text = rest();
    int depth = 0;
    for (std::size_t at = 0; text.starts_with('(') && at < text.size(); ++at) {
        depth += (text[at] == '(' ? 1 : 0) - (text[at] == ')' ? 1 : 0);
        if (depth > 0) continue;
        Scanner ahead = *this;
        ahead.at_ += at + 1;
        ahead.take_word("const");
        if (!ahead.rest().starts_with("::") && ahead.rest() != ":x") return;
        name.parameters = text.substr(1, at - 1);
        name.function_part = name.path.size() - 1;
        *this = ahead;
        return;
    }
}

std::optional<debuginfo::Name> Scanner::go_method() {
    const std::string_view package = rest().substr(0, file_name_length(rest()));
    const std::size_t close = rest().find(").", package.size());
    if (!package.ends_with('.') || !rest().substr(package.size()).starts_with("(*") ||
        close == std::string_view::npos)
        return {};
    // A function literal in it has a name such as `.func1` after the method's.
    std::size_t end = close + 1;
    while (rest().substr(end).starts_with('.')) end += 1 + word_length(rest().substr(end + 1));
    debuginfo::Name name{.path = {std::string(rest().substr(0, end))}};
    at_ += end;
    if (!take("::")) return name;
    const auto variable = identifier();
    if (!variable) fail("expected a name");
    name.path.emplace_back(*variable);
    return name;
}

std::optional<debuginfo::Name> Scanner::name_with_import_path() {
    const std::string_view path = rest().substr(0, file_name_length(rest()));
    const std::size_t first_slash = path.find('/');
    if (first_slash == std::string_view::npos || !is_name_character(path.front()) || is_digit(path.front()) ||
        rest().substr(path.size()).starts_with("::"))
        return {};
    // The package ends at the first dot after the last slash. What follows a slash without one is a length.
    const std::size_t dot = path.find('.', path.rfind('/', path.rfind('.')));
    const std::size_t end = dot == std::string_view::npos ? 0 : dot + 1 + word_length(path.substr(dot + 1));
    if (end <= dot + 1 || dot < first_slash || is_digit(path[dot + 1])) return {};
    at_ += end;
    return debuginfo::Name{.path = {std::string(path.substr(0, end))}};
}

std::optional<debuginfo::Name> Scanner::name() {
    debuginfo::Name name;
    const std::size_t begin = position();
    name.rooted = take("::");
    while (!name.rooted && take_file_scope(name))
        if (!since(begin).ends_with("::")) return name;
    do {
        if (take("(anonymous namespace)")) expect("::");
        const bool destructor = !name.path.empty() && take("~");
        const auto part = name_part();
        if (!part && position() == begin) return {};
        if (!part) fail("expected a name");
        if (!name.path.empty() && debuginfo::is_turbofish(*part))
            name.path.back() += *part;
        else
            name.path.push_back((destructor ? "~" : "") + *part);
        take_parameters(name);
    } while (take("::"));
    if (name.path.size() == 1 && name.path.front().find("::") != std::string::npos) {
        auto parts = debuginfo::split_name(name.path.front());
        if (!parts.empty()) name.path = std::move(parts);
    }
    return name;
}

debuginfo::Name Scanner::member_name() {
    debuginfo::Name name;
    if (!at_end() && is_digit(rest().front())) {  // A field of a Rust tuple.
        const std::string_view digits = rest().substr(0, word_length(rest()));
        at_ += digits.size();
        name.path.push_back("__" + std::string(digits));
        return name;
    }
    do {
        auto part = name_part();
        if (!part) fail("expected a member's name");
        // gcc's name for the pointer to a virtual table.
        if (part == "_vptr" && take(".")) *part += "." + std::string(identifier().value_or(""));
        name.path.push_back(std::move(*part));
    } while (take("::"));
    return name;
}

void Scanner::fail(std::string_view problem, std::string remedy) {
    const std::size_t at = position();
    const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
    const auto column = 1 + std::ranges::count_if(text_.substr(0, at), starts_character);
    throw Error(Error::Kind::usage,
                fmt::format("cannot parse {} at column {} ({}): {}", quote(text_, at), column,
                            at_end() ? "the end" : quote(rest().substr(0, 12)), problem),
                std::move(remedy));
}

}  // namespace trapline::expr
