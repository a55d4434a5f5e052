// Writing records in every format, and reading recordings back. docs/reports.md describes the formats.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trapline/error.hpp"
#include "trapline/records.hpp"

namespace trapline {

enum class Format { text, json, folded, html, pprof, trace };

/// The name of the enumerator, which `--format` takes.
std::string_view to_string(Format format) noexcept;

/// The format that the ending of `path` stands for; text if it stands for none.
Format format_of(std::string_view path) noexcept;

/// A buffered file to write to. A file that exists keeps its content until something is written or `close`
/// is called; if that never happens, a file that did not exist is removed again.
class Output {
public:
    enum class Mode { replace, append };

    /// Opens `path`, or creates it with mode 0600. `-` is standard output. A path that ends in `.zst` is
    /// compressed. Throws `Error`.
    explicit Output(const std::string& path, Mode mode = Mode::replace);
    Output(Output&&) noexcept;
    Output& operator=(Output&&) noexcept;
    ~Output();

    /// All three throw `Error` when the disk is full or the reader has gone. A file then ends with a whole
    /// line, if it was given whole lines. The caller deals with SIGPIPE and SIGXFSZ.
    void write(std::string_view bytes);
    void flush();
    void close();

    /// When a signal interrupts a write that has been blocked for two seconds, `impatient` is called. If it
    /// returns true, the write fails.
    void give_up_if(std::function<bool()> impatient);
    /// The same after `patience` in place of two seconds.
    void give_up_if(std::function<bool()> impatient, std::chrono::nanoseconds patience);

    /// The width of the terminal; 0 if this is no terminal.
    int columns() const noexcept;

private:
    struct State;
    std::unique_ptr<State> state_;
};

/// Takes the records of one run, from `Start` to `Summary`, which completes and closes the output.
class Sink {
public:
    virtual ~Sink() = default;

    /// Both throw what `Output` throws; the sink is then of no further use.
    virtual void write(const Record& record) = 0;
    virtual void flush() = 0;
};

struct SinkOptions {
    bool summary_only = false;  ///< Text and JSON leave out the hits.
    bool every_stack = false;   ///< Text shows every hit, each with its stack.
    bool registers = false;     ///< Text shows the registers of hits that have them.
    bool last_hits = false;     ///< The hits are those that `Selection::last` kept: text shows them all.
    bool colour = false;
    GroupBy by = GroupBy::site;  ///< How the summary will be grouped; a recording says so at its start.
};

/// Some formats write nothing until they are given the `Summary`.
std::unique_ptr<Sink> open_sink(Output output, Format format, const SinkOptions& options = {});

/// Recordings, plain or compressed, read back as the records of one run. Its memory grows with distinct
/// stacks, and not with hits.
class Replay {
public:
    /// `-` is standard input. Throws `Error` for a file that is no recording, and for a selection that needs
    /// hits that were not recorded.
    explicit Replay(const std::vector<std::string>& paths, const Selection& selection = {});
    Replay(Replay&&) noexcept;
    Replay& operator=(Replay&&) noexcept;
    ~Replay();

    /// `Start` first, `Summary` last, then null. The record is valid until the next call. Throws `Error`,
    /// with the file and the line, for a broken record; a recording that was cut short gives a warning
    /// `Notice`.
    const Record* next();

    /// What a sink should know about these records: `summary_only`, `last_hits` and `by`.
    SinkOptions sink_options() const;

    /// From 0 to 1; nothing when reading from a pipe.
    std::optional<double> share_read() const;

private:
    class State;
    std::unique_ptr<State> state_;
};

/// As they stand in a recording. A `std::string` is a value too.
std::string to_json(const Value& value);
std::string to_json(const Stack& stack);

/// As in the text format: one indented line for each frame.
std::string to_text(const Stack& stack, bool colour = false);

}  // namespace trapline
