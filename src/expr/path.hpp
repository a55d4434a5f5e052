// Spelling the parts of named memory, so that each path is a SPEC for what it names.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace trapline::expr {

/// `store` to `store.state`, and `*config` to `config->state`.
void add_member(std::string& path, std::string_view member);

/// `table` to `table[3]`, and `*rows` to `(*rows)[3]`.
void add_subscript(std::string& path, std::string_view subscript);

/// `buffer[16..32]` to `buffer`; any other path stays as it is.
void drop_slice(std::string& path);

/// `server` to `server+0x40`, `server+0x40` to `server+0x48`, and `0x1000` to `0x1008`.
void add_offset(std::string& path, std::uint64_t offset);

/// `path` in parentheses, unless a postfix operator can follow it as it is.
std::string as_operand(std::string_view path);

}  // namespace trapline::expr
