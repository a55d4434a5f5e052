trapline_part(report
    json.cpp
    output.cpp
    sink.cpp
    wording.cpp
)
