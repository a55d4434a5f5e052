#include "random/program.hpp"

#include <fmt/format.h>

#include <optional>

namespace trapline::testing {
namespace {

class ProgramWriter {
public:
    ProgramWriter(Choices& choices, Storage storage) : choices_(choices) { program_.storage = storage; }

    RandomProgram write() && {
        emit({{"#include \"random_support.h\"", {}},
              {"struct record fixed __attribute__((aligned(128))) = {.wide = 1000, .real = 0.5};", {}},
              {"struct record pool[3] __attribute__((aligned(128)));", {}}});
        const Lines calls = program_.storage == Storage::local ? calls_with_local() : calls_with_cursor();
        emit({{fmt::format("int main(int argc, char** argv) {{ begin(argc, {});",
                           choices_.between(1, 1 << 30)),
               {}}});
        emit(calls);
        emit({{"return end(); }", {}}});
        return std::move(program_);
    }

private:
    struct Line {
        std::string text;
        std::optional<Statement> statement;
    };
    using Lines = std::vector<Line>;

    void emit(const Lines& lines) {
        for (const Line& line : lines) {
            program_.source += line.text + "\n";
            ++line_count_;
            if (line.statement) program_.statements.emplace(line_count_, *line.statement);
        }
    }

    static Line step(const std::string& record, const Statement& statement) {
        return {fmt::format("STEP({}, {})", record, statement.text), statement};
    }

    Lines calls_with_cursor() {
        const std::map<Storage, std::string> first{
            {Storage::global, "&fixed"},
            {Storage::behind_pointer, "pool"},
            {Storage::shared_mapping, "map_record(NULL, MAP_SHARED)"},
            {Storage::private_mapping, "map_record(NULL, MAP_PRIVATE)"}};
        return {{fmt::format("cursor = {};", first.at(program_.storage)), {}},
                {fmt::format("{}(cursor);", function(block(choices_.between(25, 45), 0))), {}},
                {fmt::format("in_two_threads({}, cursor);", function(race())), {}}};
    }

    /// Between the calls of `owner`, another function has a record of its own in the same part of the stack.
    Lines calls_with_local() {
        Lines body{{fmt::format("static {} void owner(void) {{ struct record own, *record = &own;",
                                choices_.one_of({"", "__attribute__((noinline))"})),
                    {}},
                   step("&own", {.text = "*r = *(struct record*)noise",
                                 .maker = Statement::Maker::loop,
                                 .written = whole_record,
                                 .read = {},
                                 .is_first_write = true})};
        std::ranges::copy(block(choices_.between(10, 20), 0), std::back_inserter(body));
        emit(body);
        emit({{"}", {}},
              {"static __attribute__((noinline)) void stranger(struct record* unused) {", {}},
              {"struct record other[3]; memset(OPAQUE(&other[0]), 9, sizeof other); BARRIER(); }", {}},
              {"static void call_owner(struct record* unused) {", {}},
              {"CALL(owner()); stranger(0); }", {}}});
        Lines calls{{"CALL(owner()); stranger(0);", {}}};
        if (choices_.one_in(2)) calls.push_back({"CALL(owner()); stranger(0);", {}});
        calls.push_back({fmt::format("{}(call_owner, 0);", choices_.one_of({"in_thread", "in_child"})), {}});
        return calls;
    }

    /// Writes the function, and returns its name.
    std::string function(const Lines& body) {
        std::string name = fmt::format("part{}", line_count_);
        emit({{fmt::format("static void {}(struct record* record) {{", name), {}}});
        emit(body);
        emit({{"}", {}}});
        return name;
    }

    Lines block(int count, int depth) {
        Lines lines;
        for (int i = 0; i < count; ++i) {
            if (depth < 2 && choices_.one_in(10))
                lines.push_back(nested_call(depth + 1));
            else if (program_.storage == Storage::behind_pointer && choices_.one_in(8))
                lines.push_back(pointer_move());
            else if (program_.storage == Storage::private_mapping && choices_.one_in(8))
                lines.push_back(mapping_change());
            else
                lines.push_back(step(record_expression(), random_statement(choices_)));
        }
        return lines;
    }

    std::string record_expression() {
        if (program_.storage == Storage::behind_pointer)
            return choices_.one_in(3) ? fmt::format("&pool[{}]", choices_.between(0, 2)) : "cursor";
        if (program_.storage == Storage::global && choices_.one_in(2)) return "&fixed";
        return choices_.one_of({"record", "OPAQUE(record)"});
    }

    Line nested_call(int depth) {
        const std::string caller =
            choices_.one_of({"", "in_thread", "in_handler", "in_child", "in_vfork_child"});
        // The child of a vfork starts no thread or process.
        const std::string name =
            function(block(choices_.between(2, 7), caller == "in_vfork_child" ? 2 : depth));
        return {caller.empty() ? name + "(record); BARRIER();"
                               : fmt::format("{}({}, record); BARRIER();", caller, name),
                {}};
    }

    Line pointer_move() {
        const char* how = choices_.one_of({"cursor = next;", "cursor = NULL; cursor = next;",
                                           "memcpy((void*)&cursor, &next, OPAQUE(8));",
                                           "__atomic_exchange_n(&cursor, next, __ATOMIC_SEQ_CST);",
                                           "SEND(&next, 8); RECEIVE((void*)&cursor, 8);"});
        return {
            fmt::format("{{ struct record* next = &pool[{}]; {} }} BARRIER();", choices_.between(0, 2), how),
            {}};
    }

    Line mapping_change() {
        if (choices_.one_in(4)) return {"madvise(record, 4096, MADV_WIPEONFORK);", {}};
        const char* how =
            choices_.one_of({"madvise(r, 4096, MADV_DONTNEED)", "map_record(r, MAP_PRIVATE | MAP_FIXED)"});
        return step("record", {how, Statement::Maker::mapping, whole_record, {}});
    }

    /// Each store leaves a value that no other store leaves.
    static Lines race() {
        Lines lines;
        for (int i = 0; i < 12; ++i) {
            lines.push_back(step("record", {.text = fmt::format("r->wide = 100 * actor + {}", i),
                                            .written = record_members[0].extent,
                                            .read = {},
                                            .is_racing = true}));
        }
        return lines;
    }

    Choices& choices_;
    RandomProgram program_;
    int line_count_ = 0;
};

}  // namespace

std::string RandomProgram::member_prefix() const {
    return storage == Storage::global || storage == Storage::local ? record_spec() + "." : "cursor->";
}

std::string RandomProgram::record_spec() const {
    if (storage == Storage::global) return "fixed";
    return storage == Storage::local ? "owner::own" : "*cursor";
}

RandomProgram random_program(Choices& choices, Storage storage) {
    return ProgramWriter(choices, storage).write();
}

}  // namespace trapline::testing
