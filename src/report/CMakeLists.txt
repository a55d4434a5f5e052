trapline_part(report
    call_tree.cpp
    call_tree_text.cpp
    finding_text.cpp
    findings.cpp
    folded_sink.cpp
    html_sink.cpp
    html_stacks.cpp
    json.cpp
    json_sink.cpp
    line_reader.cpp
    output.cpp
    pprof_sink.cpp
    profile.cpp
    record_parser.cpp
    recording.cpp
    replay.cpp
    short_names.cpp
    sink.cpp
    story.cpp
    text_sink.cpp
    text_summary.cpp
    thinning.cpp
    timeline.cpp
    trace_sink.cpp
    wording.cpp
)

# The files of page/ become two string constants: what comes before a run's data, and what comes after.
function(read_page_files variable)
    list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/page/)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    set(content "")
    foreach(path ${ARGN})
        file(READ ${path} text)
        string(APPEND content "${text}")
    endforeach()
    set(${variable} "${content}" PARENT_SCOPE)
endfunction()

read_page_files(STYLE page.css)
read_page_files(SCRIPT
    model.js dom.js view.js stacks.js flame_tree.js select.js row_list.js
    header.js filter_bar.js flame.js chart.js chart_controls.js writers.js hits.js findings.js chain.js main.js)
read_page_files(PAGE page.html)
set(DATA [[)trapline_page"; constexpr std::string_view page_after_data = R"trapline_page(]])
string(CONFIGURE "${PAGE}" PAGE @ONLY)
file(CONFIGURE OUTPUT page_source.hpp @ONLY CONTENT [[
#pragma once
#include <string_view>
namespace trapline::report {
constexpr std::string_view page_before_data = R"trapline_page(@PAGE@)trapline_page";
}
]])
target_include_directories(trapline_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
