#include "hunt/statement.hpp"

#include <algorithm>
#include <cctype>
#include <utility>
#include <vector>

#include "base/text.hpp"
#include "debuginfo/dwarf/language.hpp"

namespace trapline::hunt {
namespace {

using Tokens = std::vector<std::string_view>;

bool is_one_of(std::string_view token, std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, token) != 0;
}

bool is_name(std::string_view token) {
    return !token.empty() && is_name_letter(token.front()) &&
           std::isdigit(static_cast<unsigned char>(token.front())) == 0;
}

/// Of the token, comment or string that `text` starts with.
std::size_t token_length(std::string_view text) {
    const auto through = [&](std::string_view end) {
        return std::min(text.find(end, 2), text.size() - end.size()) + end.size();
    };
    if (text.starts_with("//")) return through("\n");
    if (text.starts_with("/*")) return through("*/");
    if (is_name_letter(text.front())) return std::ranges::find_if_not(text, is_name_letter) - text.begin();
    if (text.front() == '"') {
        std::size_t end = 1;
        while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
        return std::min(end + 1, text.size());
    }
    if (text.size() > 2 && text[0] == '\'' && text[2] == '\'') return 3;
    return is_one_of(text.substr(0, 2), {"->", "::", "==", "!=", "<=", ">=", "++", "--", "&&"}) ? 2 : 1;
}

/// Without spaces and comments.
Tokens tokens_of(std::string_view text) {
    Tokens tokens;
    while (!text.empty()) {
        const std::string_view token = text.substr(0, token_length(text));
        text.remove_prefix(token.size());
        if (std::isspace(static_cast<unsigned char>(token.front())) == 0 && !token.starts_with("//") &&
            !token.starts_with("/*"))
            tokens.push_back(token);
    }
    return tokens;
}

std::ptrdiff_t open_parentheses(std::string_view text) {
    const Tokens tokens = tokens_of(text);
    return std::ranges::count(tokens, "(") - std::ranges::count(tokens, ")");
}

bool has_atomic_directive(std::string_view text) {
    const std::string lower = debuginfo::lower_case(text);
    const Tokens tokens = tokens_of(lower);
    return std::ranges::adjacent_find(tokens, [](std::string_view one, std::string_view next) {
               return is_one_of(one, {"omp", "acc"}) && next == "atomic";
           }) != tokens.end();
}

/// The operations of the compilers, of C11, and of the Linux kernel's headers, which many programs copy.
bool is_atomic_operation(std::string_view name) {
    return name.starts_with("__atomic_") || name.starts_with("__c11_atomic_") ||
           name.starts_with("__sync_") || name.starts_with("atomic_load") ||
           name.starts_with("atomic_store") || name.starts_with("atomic_flag_") ||
           is_one_of(name, {"READ_ONCE", "WRITE_ONCE", "ACCESS_ONCE", "smp_load_acquire", "smp_store_release",
                            "rcu_dereference", "rcu_assign_pointer", "CMM_LOAD_SHARED", "CMM_STORE_SHARED"});
}

/// Is there a sign of an atomic access that is not made by such a call?
bool hints_at_atomic(std::string_view token) {
    return is_one_of(token,
                     {"volatile", "asm", "__asm__", "_Atomic", "Relaxed", "Acquire", "Release", "SeqCst"}) ||
           token.starts_with("memory_order") || token.starts_with("__ATOMIC_");
}

bool looks_like_macro(std::string_view token) {
    return is_name(token) && token.size() > 2 &&
           std::ranges::none_of(token, [](unsigned char letter) { return std::islower(letter) != 0; });
}

/// An open parenthesis or bracket.
struct Bracket {
    /// How its argument is accessed if that is the variable itself, or its address.
    Atomicity passes = Atomicity::plain;
    bool is_call = false;
    bool has_variable = false;
    bool computes = false;  ///< The argument is more than a path, such as `x + 1`.
};

/// Finds each use of the variable, and the call that it is an argument of.
class StatementReader {
public:
    StatementReader(const Tokens& tokens, const StatementAccess& access) : tokens_(tokens), access_(access) {
        // A local often has the name of the member that it is a copy of.
        for (std::size_t at = 0; at < tokens.size(); ++at)
            only_members_ |= access.is_member && tokens[at] == access.variable && follows_object(at);
        for (std::size_t at = 0; at < tokens.size(); ++at) read(at);
        while (!open_.empty()) close();
    }

    Atomicity atomicity() const {
        const bool has_hint = std::ranges::any_of(tokens_, hints_at_atomic);
        if (uses_.empty()) {
            // The memory is reached through another name, such as a pointer's.
            if (calls_atomic_) return access_.writes && assigns_ ? Atomicity::unknown : Atomicity::atomic;
            const bool may_be_hidden =
                !access_.variable.empty() && std::ranges::any_of(tokens_, looks_like_macro);
            return calls_unknown_ || has_hint || may_be_hidden ? Atomicity::unknown : Atomicity::plain;
        }
        if (std::ranges::count(uses_, uses_.front()) != std::ssize(uses_)) return Atomicity::unknown;
        return uses_.front() == Atomicity::plain && has_hint && !calls_atomic_ ? Atomicity::unknown
                                                                               : uses_.front();
    }

private:
    std::string_view before(std::size_t at, std::size_t distance) const {
        return at >= distance ? tokens_[at - distance] : std::string_view();
    }

    bool follows_object(std::size_t at) const { return is_one_of(before(at, 1), {".", "->"}); }

    Bracket bracket_at(std::size_t at) const {
        const std::string_view name = before(at, 1);
        if (tokens_[at] == "[") return {.is_call = true};
        if (!is_name(name) || is_one_of(name, {"if", "while", "for", "switch", "return", "sizeof", "else"}))
            return {};
        const bool is_member = follows_object(at - 1);
        if (is_atomic_operation(name) || (is_member && before(at, 3) == "atomic"))
            return {Atomicity::atomic, true};
        return {is_member || access_.is_function(name) ? Atomicity::plain : Atomicity::unknown, true};
    }

    void read(std::size_t at) {
        const std::string_view token = tokens_[at];
        const bool follows_operand =
            is_name_letter((before(at, 1).empty() ? " " : before(at, 1)).front()) || before(at, 1) == "]";
        if (token == "(" || token == "[") {
            const Bracket& opened = open_.emplace_back(bracket_at(at));
            calls_atomic_ |= opened.passes == Atomicity::atomic;
            calls_unknown_ |= opened.passes == Atomicity::unknown;
        } else if (token == ")" || token == "]") {
            if (open_.size() > 1) close();
        } else if (token == ",") {
            end_argument();
        } else if (token == access_.variable) {
            open_.back().has_variable |= !only_members_ || follows_object(at);
        } else if (!is_name_letter(token.front()) && !is_one_of(token, {".", "->", "::"})) {
            const bool is_cast = token == "*" && at + 1 < tokens_.size() && tokens_[at + 1] == ")";
            open_.back().computes |= !is_one_of(token, {"&", "*"}) || (follows_operand && !is_cast);
            assigns_ |= is_one_of(token, {"=", "++", "--"});
        }
    }

    void end_argument() {
        Bracket& bracket = open_.back();
        const bool is_passed = !bracket.computes || bracket.passes == Atomicity::atomic;
        if (std::exchange(bracket.has_variable, false))
            uses_.push_back(is_passed ? bracket.passes : Atomicity::plain);
        bracket.computes = false;
        // An atomic operation is that only for its first argument.
        if (bracket.passes == Atomicity::atomic) bracket.passes = Atomicity::plain;
    }

    void close() {
        const Bracket closed = open_.back();
        if (closed.is_call || open_.size() == 1) end_argument();
        open_.pop_back();
        if (closed.is_call || open_.empty()) return;
        open_.back().has_variable |= closed.has_variable;
        open_.back().computes |= closed.computes;
    }

    const Tokens& tokens_;
    const StatementAccess& access_;
    std::vector<Bracket> open_{Bracket{}};
    std::vector<Atomicity> uses_;
    bool only_members_ = false;
    bool calls_atomic_ = false;
    bool calls_unknown_ = false;
    bool assigns_ = false;
};

}  // namespace

std::string statement_at(int line, const std::function<std::string(int)>& text_of) {
    constexpr int most_lines = 5;
    std::string statement = text_of(line) + '\n';
    for (int next = line + 1; next <= line + most_lines && open_parentheses(statement) > 0; ++next)
        statement += text_of(next) + '\n';
    for (int earlier = line - 1; earlier >= line - most_lines; --earlier) {
        const std::string text = text_of(earlier) + '\n';
        const Tokens tokens = tokens_of(text);
        if (has_atomic_directive(text)) return text + statement;
        if (tokens.empty() || (tokens.size() == 1 && tokens.front() == "{")) continue;
        if (!is_one_of(tokens.back(), {"(", ",", "=", "\\"})) break;
        statement.insert(0, text);
    }
    return statement;
}

Atomicity atomicity_in(std::string_view statement, const StatementAccess& access) {
    if (has_atomic_directive(statement)) return Atomicity::atomic;
    const Tokens tokens = tokens_of(statement);
    if (tokens.empty()) return Atomicity::unknown;
    // The clauses of any other directive are no calls.
    if (tokens.front() == "#") return Atomicity::plain;
    return StatementReader(tokens, access).atomicity();
}

}  // namespace trapline::hunt
