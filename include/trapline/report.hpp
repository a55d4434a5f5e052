// Writing records in every format, and reading recordings back. docs/reports.md describes the formats.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "trapline/records.hpp"

namespace trapline {

enum class Format { text, json, folded, html, pprof, trace };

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
    static Output standard_error();
    Output(Output&&) noexcept;
    Output& operator=(Output&&) noexcept;
    ~Output();

    /// All three throw `Error` when the disk is full or the reader has gone. A file then ends with a whole
    /// line, if it was given whole lines. The caller deals with SIGPIPE and SIGXFSZ.
    void write(std::string_view bytes);
    void flush();
    void close();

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
};

std::unique_ptr<Sink> open_sink(Output output, Format format, const SinkOptions& options = {});

/// Reads recordings, plain or compressed, and gives `sink` their records as those of one run. `-` is standard
/// input. `progress` is told now and then what share, 0 to 1, has been read. Throws `Error`, with the file
/// and the line, for what is no recording; one that was cut short gives a warning `Notice`.
void replay(const std::vector<std::string>& paths, const Selection& selection, Sink& sink,
            const std::function<void(double)>& progress = {});

/// As they stand in a recording. A `std::string` is a value too.
std::string to_json(const Value& value);
std::string to_json(const Stack& stack);

/// As in the text format: one indented line for each frame.
std::string to_text(const Stack& stack, bool colour = false);

}  // namespace trapline
