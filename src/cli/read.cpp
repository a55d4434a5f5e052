#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/options.hpp"
#include "cli/printer.hpp"
#include "report/wording.hpp"
#include "trapline/memory.hpp"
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

/// The same, with a line for each of `holes` in the place of its bytes.
std::string hex_dump(Address address, std::string_view bytes, std::span<const Range> holes,
                     std::size_t indent) {
    std::string text;
    Address at = address;
    for (const Range hole : holes) {
        text += hex_dump(at, bytes.substr(at - address, hole.begin - at), indent);
        text += fmt::format("{:{}}{:012x}  {} cannot be read\n", "", indent, hole.begin,
                            report::counted(hole.size(), "byte"));
        at = hole.end;
    }
    return text + hex_dump(at, bytes.substr(at - address), indent);
}

bool is_element(const Variable& member) {
    return member.path.ends_with(']') || member.path.ends_with(')');
}

/// "price" for a member; "[2]" or "(2,1)" for an element.
std::string_view member_name(const Variable& member) {
    const std::string_view path = member.path;
    return is_element(member) ? path.substr(std::min(path.find_last_of("[("), path.size()))
                              : path.substr(path.find_last_of(".>%") + 1);
}

/// How many elements from the first on have its value.
std::size_t length_of_run(std::span<const Variable> members) {
    const Variable& first = members.front();
    if (!is_element(first) || !is_known(first.value) || !first.text.empty()) return 1;
    return std::ranges::find_if(members, [&](const Variable& each) { return each.value != first.value; }) -
           members.begin();
}

/// For a `char *`, the start of its text, after a space; for anything else, nothing.
std::string pointed_text(const Variable& variable, Memory& memory) {
    constexpr std::size_t longest = 200;
    const auto* pointer = std::get_if<Pointer>(&variable.value);
    if (pointer == nullptr || (variable.type != "char *" && variable.type != "const char *")) return {};
    std::string text(longest + 1, '\0');
    text.resize(memory.read_some(pointer->address, std::as_writable_bytes(std::span(text))));
    if (text.empty()) return {};
    const std::size_t end = text.find('\0');
    return fmt::format(" {}{}", to_string(text.substr(0, std::min(end, longest))),
                       end == std::string::npos ? "..." : "");
}

/// What follows a variable's name. `note` ends the first line.
std::string variable_text(const Variable& variable, Memory& memory, std::size_t indent,
                          const std::string& note = {}) {
    constexpr std::size_t shortest_run = 4;
    const Address address = variable.address.value_or(0);
    if (!variable.text.empty() && !variable.type.empty())
        return fmt::format(" = {}{}\n", printable(variable.text), note);
    if (const auto* bytes = std::get_if<Bytes>(&variable.value))
        return fmt::format("{}\n{}", note, hex_dump(address, bytes->data, variable.holes, indent + 2));
    if (variable.members.empty() && !variable.truncated) {
        std::string text = fmt::format(" = {}{}{}\n", report::describe_value(variable.value, variable.text),
                                       pointed_text(variable, memory), note);
        const auto* number = std::get_if<std::uint64_t>(&variable.value);
        if (number != nullptr && variable.type.empty() && variable.size <= sizeof *number)
            text += hex_dump(address, {reinterpret_cast<const char*>(number), variable.size}, indent + 2);
        return text;
    }
    std::string text = fmt::format(" = {{{}\n", note);
    for (std::span rest = variable.members; !rest.empty();) {
        const std::size_t run = length_of_run(rest);
        const bool folds = run >= shortest_run;
        text += fmt::format("{:{}}{}{}", "", indent + 2, printable(member_name(rest.front())),
                            variable_text(rest.front(), memory, indent + 2,
                                          folds ? fmt::format("   (and the next {})", run - 1) : ""));
        rest = rest.subspan(folds ? run : 1);
    }
    if (variable.truncated) text += fmt::format("{:{}}...\n", "", indent + 2);
    return text + fmt::format("{:{}}}}\n", "", indent);
}

bool is_truncated(const Variable& variable) {
    return variable.truncated || std::ranges::any_of(variable.members, is_truncated);
}

void write_value(report::JsonWriter& json, const Variable& variable) {
    if (variable.members.empty()) {
        json.value(variable.value);
        return;
    }
    const bool is_array = is_element(variable.members.front());
    json.open(is_array ? '[' : '{');
    for (const Variable& member : variable.members)
        write_value(is_array ? json : json.quoted_key(member_name(member)), member);
    json.close(is_array ? ']' : '}');
}

void print_variable(Printer& printer, const Variable& variable, Memory& memory) {
    const auto text = [&](bool) {
        const auto type =
            variable.type.empty() ? report::counted(variable.size, "byte") : printable(variable.type);
        const auto where = variable.address ? fmt::format(" at {:#x}", *variable.address) : ", not in memory";
        return printable(variable.path) +
               variable_text(variable, memory, 0, fmt::format("   ({}{})", type, where));
    };
    printer.print(text, [&](JsonLines& lines) {
        auto json = lines.record("value");
        json.key("path").string(variable.path).key("address").address(variable.address);
        json.key("size").number(variable.size).key("type_name").string_or_null(variable.type);
        write_value(json.key("value"), variable);
        if (!variable.text.empty()) json.key("text").string(variable.text);
        if (!variable.holes.empty()) {
            json.key("holes").open('[');
            for (const Range hole : variable.holes)
                json.open('{').key("address").address(hole.begin).key("size").number(hole.size()).close('}');
            json.close(']');
        }
        if (is_truncated(variable)) json.key("truncated").boolean(true);
    });
}

}  // namespace

int read_command(CommandLine& line) {
    Target target;
    OutputOptions output;
    line.usage("-p PID WHAT...");
    line.heading("Where");
    line.option("-p,--pid", "PID", "A running process.",
                [&](const std::string& text) { add_ids(target.processes, text); });
    line.option("-t,--tid", "TID", "A running thread, whose locals and thread-locals are looked at first.",
                [&](const std::string& text) { add_ids(target.threads, text); });
    add_output_options(line, output);
    line.epilogue(read_epilogue);
    line.parse();
    if (line.operands().empty())
        throw line.misuse("nothing to read", "name a variable, or an address such as 0x1000/16");
    if (target.processes.size() > 1 || target.threads.size() > 1)
        throw line.misuse("read takes one process or thread", "run it once for each");
    finish_running_target(line, target);

    const Pid pid = target.processes.empty() ? target.threads.front().value : target.processes.front();
    survive_failed_writes(output);
    Printer printer(output, false);
    VariableReader reader(pid);
    ProcessMemory memory(pid);
    // All are read before any is printed: close together in time, and with no output if one fails.
    std::vector<Variable> variables;
    for (const auto& what : line.operands()) variables.push_back(reader.read(what));
    for (const Variable& variable : variables) print_variable(printer, variable, memory);
    printer.close();
    return 0;
}

}  // namespace trapline::cli
