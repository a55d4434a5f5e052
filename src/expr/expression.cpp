#include "expr/expression.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "debuginfo/dwarf/language.hpp"
#include "expr/scanner.hpp"
#include "trapline/error.hpp"

namespace trapline::expr {
namespace {

struct BinaryOperator {
    std::string_view symbol;
    Operator op;
    int precedence;
};

/// Longer symbols come before those that they start with.
constexpr std::array<BinaryOperator, 18> binary_operators{{
    {"||", Operator::logical_or, 1},
    {"&&", Operator::logical_and, 2},
    {"|", Operator::bit_or, 3},
    {"^", Operator::bit_xor, 4},
    {"&", Operator::bit_and, 5},
    {"==", Operator::equal, 6},
    {"!=", Operator::not_equal, 6},
    {"<<", Operator::shift_left, 8},
    {">>", Operator::shift_right, 8},
    {"<=", Operator::less_equal, 7},
    {">=", Operator::greater_equal, 7},
    {"<", Operator::less, 7},
    {">", Operator::greater, 7},
    {"+", Operator::add, 9},
    {"-", Operator::subtract, 9},
    {"*", Operator::multiply, 10},
    {"/", Operator::divide, 10},
    {"%", Operator::remainder, 10},
}};

/// In a SPEC, operators that bind more tightly than a sum need parentheses, which leaves `/` for the length.
constexpr int sum_precedence = 9;

constexpr std::array<std::pair<std::string_view, Operator>, 4> unary_operators{
    {{"-", Operator::negate},
     {"+", Operator::plus},
     {"~", Operator::complement},
     {"!", Operator::logical_not}}};

constexpr std::array<BinaryOperator, 9> fortran_operators{{
    {".or.", Operator::logical_or, 1},
    {".and.", Operator::logical_and, 2},
    {".eq.", Operator::equal, 6},
    {".ne.", Operator::not_equal, 6},
    {"/=", Operator::not_equal, 6},
    {".le.", Operator::less_equal, 7},
    {".ge.", Operator::greater_equal, 7},
    {".lt.", Operator::less, 7},
    {".gt.", Operator::greater, 7},
}};

/// Fortran's is C's, but for `a%b`, its own operators, and text in single quotes.
enum class Syntax : std::uint8_t { c, fortran };

class Parser {
public:
    Parser(Scanner& scanner, Syntax syntax) : in_(scanner), is_fortran_(syntax == Syntax::fortran) {}

    /// Has it met anything that C reads otherwise, or not at all?
    bool has_met_fortran() const noexcept { return has_met_fortran_; }

    Node expression() {
        const std::size_t begin = in_.position();
        Node condition = binary(1, true);
        if (!in_.take("?")) return condition;
        Node chosen = nested(&Parser::expression);
        in_.expect(":");
        Node otherwise = nested(&Parser::expression);
        return make(Node::Kind::conditional, begin, condition, chosen, otherwise);
    }

    /// The WHAT of a SPEC.
    Node what() {
        in_spec_ = true;
        return binary(sum_precedence, false);
    }

private:
    /// Moves from `operands`.
    template <typename... Operands>
    Node make(Node::Kind kind, std::size_t begin, Operands&... operands) {
        Node node{.kind = kind, .text = std::string(in_.since(begin))};
        (node.operands.push_back(std::move(operands)), ...);
        for (const Node& operand : node.operands) node.height = std::max(node.height, operand.height + 1);
        if (node.height > max_nesting) fail_too_deep();
        return node;
    }

    [[noreturn]] void fail_too_deep() { in_.fail(fmt::format("nested more than {} deep", max_nesting)); }

    Node nested(Node (Parser::*rule)()) {
        if (++depth_ > max_nesting) fail_too_deep();
        Node node = (this->*rule)();
        --depth_;
        return node;
    }

    bool starts_with_fortran(std::string_view word) {
        const bool starts = is_fortran_ && debuginfo::lower_case(in_.rest().substr(0, word.size())) == word;
        has_met_fortran_ = has_met_fortran_ || starts;
        return starts;
    }

    bool take_fortran(std::string_view word) {
        return starts_with_fortran(word) && in_.take(in_.rest().substr(0, word.size()));
    }

    const BinaryOperator* next_operator() {
        for (const BinaryOperator& each : fortran_operators)
            if (starts_with_fortran(each.symbol)) return &each;
        for (const BinaryOperator& each : binary_operators)
            if (in_.rest().starts_with(each.symbol)) return &each;
        return nullptr;
    }

    Node comparison() { return binary(3, true); }

    /// Fortran's `.not.` binds less tightly than a comparison.
    Node negation(std::size_t begin) {
        Node operand = nested(&Parser::comparison);
        Node node = make(Node::Kind::unary, begin, operand);
        node.op = Operator::logical_not;
        return node;
    }

    /// gdb's `*p@3` is `p[0..3]`, and `a[2]@3` is `(&a[2])[0..3]`.
    Node repetition(Node& first, std::size_t begin) {
        const bool has_pointer =
            first.kind == Node::Kind::dereference && first.operands[0].kind != Node::Kind::literal;
        const std::string address_text = "&" + first.text;
        Node start = has_pointer ? std::move(first.operands[0]) : make(Node::Kind::address_of, begin, first);
        if (!has_pointer) start.text = address_text;
        Node zero{.literal = {std::int64_t{0}}, .text = "0"};
        Node count = nested(&Parser::unary);
        return make(Node::Kind::slice, begin, start, zero, count);
    }

    Node argument() {
        const std::size_t begin = in_.position();
        Node first = in_.rest().starts_with(':') && !in_.rest().starts_with("::") ? Node() : expression();
        if (!in_.take(":")) return first;
        Node last = in_.rest().find_first_of(",)") == 0 ? Node() : expression();
        return make(Node::Kind::range, begin, first, last);
    }

    Node call(Node& callee, std::size_t begin) {
        std::vector<Node> arguments;
        if (!in_.take(")")) {
            do arguments.push_back(nested(&Parser::argument));
            while (in_.take(","));
            in_.expect(")");
        }
        Node node = make(Node::Kind::call, begin, callee);
        for (Node& each : arguments) {
            node.height = std::max(node.height, each.height + 1);
            node.operands.push_back(std::move(each));
        }
        if (node.height > max_nesting) fail_too_deep();
        return node;
    }

    Node binary(int lowest, bool divides) {
        const std::size_t begin = in_.position();
        Node left = take_fortran(".not.") ? negation(begin) : unary();
        if (in_.take("@")) left = repetition(left, begin);
        for (;;) {
            const BinaryOperator* found = next_operator();
            if (found == nullptr || found->precedence < lowest) return left;
            if (found->op == Operator::divide && !divides) return left;
            in_.take(in_.rest().substr(0, found->symbol.size()));
            Node right = binary(found->precedence + 1, divides);
            left = make(Node::Kind::binary, begin, left, right);
            left.op = found->op;
        }
    }

    Node prefixed(Node::Kind kind, std::size_t begin) {
        Node operand = nested(&Parser::unary);
        return make(kind, begin, operand);
    }

    Node unary() {
        const std::size_t begin = in_.position();
        if (in_.take("*")) return prefixed(Node::Kind::dereference, begin);
        if (in_.take("&")) return prefixed(Node::Kind::address_of, begin);
        for (const auto& [symbol, op] : unary_operators) {
            if (!in_.take(symbol)) continue;
            Node node = prefixed(Node::Kind::unary, begin);
            node.op = op;
            return node;
        }
        const bool size_of = in_.take_word("sizeof");
        auto type = parenthesised_type();
        if (!type) return size_of ? prefixed(Node::Kind::size_of, begin) : postfix();
        Node node = size_of ? make(Node::Kind::size_of, begin) : prefixed(Node::Kind::cast, begin);
        node.type = std::move(*type);
        return node;
    }

    Node postfix() {
        const std::size_t begin = in_.position();
        Node node = primary();
        for (;;) {
            if (in_.take("[")) {
                node = subscript(node, begin);
                continue;
            }
            if (in_.take("(")) {
                node = call(node, begin);
                continue;
            }
            const bool arrow = in_.take("->");
            if (!arrow && !take_fortran("%") &&
                (in_.rest().starts_with("..") || next_operator() != nullptr || !in_.take(".")))
                return node;
            auto name = in_.member_name();
            node = make(arrow ? Node::Kind::arrow : Node::Kind::member, begin, node);
            node.name = std::move(name);
        }
    }

    Node subscript(Node& array, std::size_t begin) {
        Node first = in_.rest().starts_with("..") ? Node{.literal = {std::int64_t{0}}, .text = "0"}
                                                  : nested(&Parser::expression);
        const bool slice = in_.take("..");
        if (!slice) in_.expect("]");
        if (!slice || in_.take("]"))
            return make(slice ? Node::Kind::slice : Node::Kind::index, begin, array, first);
        Node last = nested(&Parser::expression);
        in_.expect("]");
        return make(Node::Kind::slice, begin, array, first, last);
    }

    Node primary() {
        const std::size_t begin = in_.position();
        auto literal = starts_with_fortran("'") ? Datum{in_.quoted()} : in_.literal();
        if (!literal && (in_.take_word("true") || take_fortran(".true."))) literal = Datum{true};
        if (!literal && (in_.take_word("false") || take_fortran(".false."))) literal = Datum{false};
        if (!literal && (in_.take_word("NULL") || in_.take_word("nullptr"))) literal = Datum{Pointer{}};
        if (literal) {
            Node node = make(Node::Kind::literal, begin);
            node.literal = std::move(*literal);
            return node;
        }
        auto name = in_.go_method();
        // In a SPEC, a slash outside brackets is no division.
        if (!name && in_spec_ && in_.since(0).find_first_of("([") == std::string_view::npos)
            name = in_.name_with_import_path();
        if (!name) name = in_.name();
        if (name) {
            Node node = make(Node::Kind::name, begin);
            node.name = std::move(*name);
            return node;
        }
        if (!in_.take("(")) in_.fail("expected a name or a value");
        Node node = nested(&Parser::expression);
        in_.expect(")");
        return node;
    }

    static void skip_qualifiers(Scanner& in) {
        while (in.take_word("const") || in.take_word("volatile")) continue;
    }

    static std::string builtin_words(Scanner& in) {
        static constexpr std::array keywords{"void", "bool",  "char",   "short",  "int",
                                             "long", "float", "double", "signed", "unsigned"};
        std::vector<std::string> words;
        for (;;) {
            skip_qualifiers(in);
            const auto* word = std::ranges::find_if(keywords, [&](auto each) { return in.take_word(each); });
            if (word == keywords.end()) return join(words, " ");
            words.emplace_back(*word);
        }
    }

    /// Takes `* const *`, and then `[2][3]` or `(*)[2][3]`.
    static bool take_derivations(Scanner& in, TypeSyntax& type) {
        for (skip_qualifiers(in); in.take("*"); skip_qualifiers(in)) type.derivations.emplace_back();
        const auto pointers = static_cast<std::ptrdiff_t>(type.derivations.size());
        if (in.take("(*)")) type.derivations.emplace_back();
        while (in.take("[")) {
            const auto count = integer_of(in.literal().value_or(Datum{}).value);
            if (!count || !in.take("]")) return false;
            type.derivations.insert(type.derivations.begin() + pointers, count);
        }
        return true;
    }

    /// Names are not looked up yet, so `(name)` is a type only where it cannot be a value.
    std::optional<TypeSyntax> parenthesised_type() {
        Scanner in = in_;
        if (in.rest().starts_with("(anonymous namespace)") || !in.take("(")) return {};
        TypeSyntax type;
        const std::string builtin = builtin_words(in);
        if (builtin.empty()) {
            type.tagged = in.take_word("struct") || in.take_word("class") || in.take_word("union") ||
                          in.take_word("enum");
            if (Scanner(in).literal()) return {};
            type.name = in.name().value_or(debuginfo::Name{});
        } else {
            type.name.path = {builtin};
        }
        const bool certain = type.tagged || !builtin.empty();
        if (type.name.path.empty() || !take_derivations(in, type) || !in.take(")")) {
            if (certain) in.fail("expected the rest of a type, and ')'");
            return {};
        }
        if (type.derivations.size() > max_nesting) fail_too_deep();
        const bool has_pointer = std::ranges::any_of(type.derivations, [](auto count) { return !count; });
        const bool operand_follows =
            Scanner(in).identifier() ||
            (in.rest().find_first_of("0123456789('\"~!") == 0 && !in.rest().starts_with("!="));
        const bool conventional = type.derivations.empty() && type.name.identifier().ends_with("_t");
        if (!certain && !has_pointer && !operand_follows && !conventional) return {};
        in_ = in;
        return type;
    }

    Scanner& in_;
    bool is_fortran_;
    bool has_met_fortran_ = false;
    bool in_spec_ = false;
    std::size_t depth_ = 0;
};

/// The tree in C's syntax, with that in Fortran's beside it if it differs. Or the latter alone, if only that
/// reads so far.
std::shared_ptr<const Node> in_both_syntaxes(Scanner& in, Node (Parser::*rule)()) {
    Scanner fortran_in = in;
    std::shared_ptr<const Node> fortran;
    try {
        Parser parser(fortran_in, Syntax::fortran);
        Node root = (parser.*rule)();
        if (parser.has_met_fortran()) fortran = std::make_shared<const Node>(std::move(root));
    } catch (const Error&) {
        fortran = nullptr;
    }
    try {
        Parser parser(in, Syntax::c);
        Node root = (parser.*rule)();
        if (in.position() == fortran_in.position()) root.in_fortran = fortran;
        if (!fortran || in.position() >= fortran_in.position())
            return std::make_shared<const Node>(std::move(root));
    } catch (const Error&) {
        if (!fortran || fortran_in.position() <= in.position()) throw;
    }
    in = fortran_in;
    return fortran;
}

std::optional<Access> access_named(std::string_view text) {
    if (text == "w") return Access::write;
    if (text == "r") return Access::read;
    if (text == "rw" || text == "wr") return Access::read_write;
    if (text == "x") return Access::execute;
    return {};
}

std::uint64_t parse_length(Scanner& in) {
    Scanner before = in;
    const auto length =
        in.rest().starts_with('\'') ? std::nullopt : integer_of(in.literal().value_or(Datum{}).value);
    if (!length) before.fail("expected a length in bytes", "put a division in parentheses");
    if (*length == 0) before.fail("the length must be at least 1");
    return *length;
}

template <typename Predicate>
bool has_name(const Node& node, const Predicate& predicate) {
    return predicate(node.name) || predicate(node.type.name) ||
           std::ranges::any_of(node.operands, [&](const Node& each) { return has_name(each, predicate); });
}

std::optional<Address> constant_sum(const Node& node) {
    if (node.kind == Node::Kind::literal) return integer_of(node.literal.value);
    if (node.kind != Node::Kind::binary || (node.op != Operator::add && node.op != Operator::subtract))
        return {};
    const auto left = constant_sum(node.operands[0]);
    const auto right = constant_sum(node.operands[1]);
    Address sum = 0;
    if (!left || !right) return {};
    if (node.op == Operator::add ? __builtin_add_overflow(*left, *right, &sum)
                                 : __builtin_sub_overflow(*left, *right, &sum))
        return {};
    return sum;
}

}  // namespace

Expression parse_expression(std::string_view text) {
    Scanner in(text);
    auto root = in_both_syntaxes(in, &Parser::expression);
    if (in.rest().starts_with('=')) in.fail("nothing can be assigned", "compare with '=='");
    if (!in.at_end()) in.fail("expected an operator");
    return {std::string(text), std::move(root)};
}

Spec parse_spec(std::string_view text) {
    Scanner in(text);
    // `mem::x` and `mem:w` are about something named mem.
    const bool as_perf =
        text.starts_with("mem:") && !text.starts_with("mem::") && !access_named(text.substr(4));
    if (as_perf) in.take("mem:");
    Spec spec{.text = std::string(text), .access = as_perf ? Access::read_write : Access::write};
    const std::size_t begin = in.position();
    spec.what.root = in_both_syntaxes(in, &Parser::what);
    spec.what.text = in.since(begin);
    if (in.take("/")) spec.length = parse_length(in);
    if (in.take(":")) {
        Scanner before = in;
        const auto access = access_named(in.identifier().value_or(""));
        if (!access) before.fail("unknown access", "use w, r, rw or x");
        spec.access = *access;
    }
    if (!in.at_end()) in.fail("expected the end", "a SPEC is WHAT[/LEN][:ACCESS]");
    if (const auto address = plain_address(spec.what)) {
        if (as_perf && !spec.length && spec.access != Access::execute) spec.length = 4;
        if (*address + spec.length.value_or(1) < *address)
            in.fail("it runs past the end of the address space");
    }
    return spec;
}

std::optional<CodePlace> parse_code_place(std::string_view text) {
    constexpr std::string_view suffix = ":return";
    if (text.empty()) return {};
    const bool on_return = text.ends_with(suffix) && !text.ends_with("::return");
    if (on_return) text.remove_suffix(suffix.size());
    return CodePlace{std::string(text), on_return};
}

bool uses_returned_value(const Expression& expression) {
    return has_name(*expression.root, [](const auto& name) { return name.identifier() == "$return"; });
}

bool uses_old_value(const Expression& expression) {
    return has_name(*expression.root, [](const auto& name) { return name.identifier() == "old"; });
}

bool names_a_library(const Expression& expression) {
    return has_name(*expression.root,
                    [](const auto& name) { return debuginfo::is_library_name(name.module); });
}

bool names_a_program(const Expression& expression) {
    return has_name(*expression.root, [](const auto& name) {
        if (name.path.empty()) return !name.module.empty();
        return !name.is_in_kernel() && name.path.front() != "void" && !debuginfo::builtin_type(name.text());
    });
}

std::optional<Address> plain_address(const Expression& expression) {
    return constant_sum(*expression.root);
}

}  // namespace trapline::expr
