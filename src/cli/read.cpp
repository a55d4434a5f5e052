#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/options.hpp"
#include "cli/printer.hpp"
#include "trapline/variables.hpp"

namespace trapline::cli {
namespace {

constexpr std::string_view read_epilogue =
    R"(WHAT is as for `trapline watch`, with /LEN for a length in bytes.

Examples:
  trapline read -p 4242 requests 'config->limit' 'table[0..4]'
  trapline read -p 4242 0x7ffd8c7dae28/64
)";

std::string hex_dump(Address address, std::string_view bytes, std::size_t indent) {
    constexpr std::size_t width = 16;
    std::string text;
    for (std::size_t at = 0; at < bytes.size(); at += width) {
        std::string row(bytes.substr(at, width));
        const auto hex = hex_bytes(row, " ");
        std::ranges::replace_if(
            row, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '.');
        text += fmt::format("{:{}}{:012x}  {:<47}  |{}|\n", "", indent, address + at, hex, row);
    }
    return text;
}

/// "price" for a member, "[2]" for an element.
std::string_view member_name(const Variable& member) {
    const std::string_view path = member.path;
    return path.ends_with(']') ? path.substr(std::min(path.rfind('['), path.size()))
                               : path.substr(path.find_last_of(".>") + 1);
}

/// What follows a variable's name. `note` ends the first line.
std::string variable_text(const Variable& variable, std::size_t indent, const std::string& note = {}) {
    if (const auto* bytes = std::get_if<Bytes>(&variable.value))
        return fmt::format("{}\n{}", note, hex_dump(variable.address, bytes->data, indent + 2));
    if (variable.members.empty() && !variable.truncated) {
        std::string text = fmt::format(" = {}{}\n", to_string(variable.value), note);
        const auto* number = std::get_if<std::uint64_t>(&variable.value);
        if (number != nullptr && variable.type.empty() && variable.size <= sizeof *number)
            text += hex_dump(variable.address, {reinterpret_cast<const char*>(number), variable.size},
                             indent + 2);
        return text;
    }
    std::string text = fmt::format(" = {{{}\n", note);
    for (const Variable& member : variable.members)
        text += fmt::format("{:{}}{}{}", "", indent + 2, printable(member_name(member)),
                            variable_text(member, indent + 2));
    if (variable.truncated) text += fmt::format("{:{}}...\n", "", indent + 2);
    return text + fmt::format("{:{}}}}\n", "", indent);
}

bool is_truncated(const Variable& variable) {
    return variable.truncated || std::ranges::any_of(variable.members, is_truncated);
}

std::string variable_json(const Variable& variable) {
    if (variable.members.empty()) return to_json(variable.value);
    const bool is_array = variable.members.front().path.ends_with(']');
    std::vector<std::string> members;
    members.reserve(variable.members.size());
    for (const Variable& member : variable.members)
        members.push_back((is_array ? "" : to_json(std::string(member_name(member))) + ":") +
                          variable_json(member));
    return is_array ? "[" + join(members, ",") + "]" : "{" + join(members, ",") + "}";
}

void print_variable(Printer& printer, const Variable& variable) {
    const auto text = [&](bool) {
        const auto type = variable.type.empty()
                              ? fmt::format("{} byte{}", variable.size, variable.size == 1 ? "" : "s")
                              : printable(variable.type);
        return printable(variable.path) +
               variable_text(variable, 0, fmt::format("   ({} at {:#x})", type, variable.address));
    };
    const auto json = [&] {
        return fmt::format(
            R"({{"type":"value","path":{},"address":"{:#x}","size":{},"type_name":{},"value":{}{}}})"
            "\n",
            to_json(variable.path), variable.address, variable.size,
            variable.type.empty() ? "null" : to_json(variable.type), variable_json(variable),
            is_truncated(variable) ? R"(,"truncated":true)" : "");
    };
    printer.print(text, json);
}

}  // namespace

int read_command(CommandLine& line) {
    std::string id;
    OutputOptions output;
    line.usage("-p PID WHAT...");
    line.heading("Where");
    line.option("-p,--pid", "PID", "A running process; or one of its threads, for locals and thread-locals.",
                id);
    add_output_options(line, output);
    line.epilogue(read_epilogue);
    line.parse();
    if (id.empty() || line.command()) throw line.misuse("read needs a running process", "give -p PID");
    if (line.operands().empty())
        throw line.misuse("nothing to read", "name a variable, or an address such as 0x1000/16");

    const Pid pid = parse_id(id);
    Printer printer(output, false);
    VariableReader reader(pid);
    // All are read before any is printed: close together in time, and with no output if one fails.
    std::vector<Variable> variables;
    for (const auto& what : line.operands()) variables.push_back(reader.read(what));
    for (const Variable& variable : variables) print_variable(printer, variable);
    printer.close();
    return 0;
}

}  // namespace trapline::cli
