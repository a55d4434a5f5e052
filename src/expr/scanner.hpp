// The tokens of an expression. What a character means depends on where it stands (`a.c` is a member, and
// `a.c::size` starts with a file), so the parser asks for the kind of token that it can use.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "expr/node.hpp"

namespace trapline::expr {

/// Every function skips blanks first, and takes nothing if it returns false or nothing. Cheap to copy, which
/// is how the parser looks ahead.
class Scanner {
public:
    /// Throws if `text` is over the limit of length.
    explicit Scanner(std::string_view text);

    /// The offset of the next token.
    std::size_t position();
    bool at_end() { return rest().empty(); }
    std::string_view rest() { return text_.substr(position()); }
    /// The text from `begin` to the end of the last token taken.
    std::string_view since(std::size_t begin) const;

    bool take(std::string_view symbol);
    void expect(std::string_view symbol);
    bool take_word(std::string_view word);
    std::optional<std::string_view> identifier();

    /// A number, a character or a string.
    std::optional<Datum> literal();
    /// A name with all its scopes.
    std::optional<debuginfo::Name> name();
    /// `main.(*Store).sell`, perhaps with `::variable`.
    std::optional<debuginfo::Name> go_method();
    /// A Go name such as `unicode/utf8.first`.
    std::optional<debuginfo::Name> name_with_import_path();
    /// What is between the single quotes that come next.
    std::string quoted() { return unescaped('\''); }
    /// A member, perhaps with the base class that it is in.
    debuginfo::Name member_name();

    /// Throws `Error` of kind `usage` that points at the next token.
    [[noreturn]] void fail(std::string_view problem, std::string remedy = {});

private:
    Datum number();
    std::string unescaped(char delimiter);
    bool take_file_scope(debuginfo::Name& name);
    std::optional<std::string> name_part();
    void take_parameters(debuginfo::Name& name);
    std::size_t template_arguments_length() const;

    std::string_view text_;
    std::size_t at_ = 0;
};

}  // namespace trapline::expr
