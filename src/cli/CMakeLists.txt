add_executable(trapline_cli
    after.cpp
    breakpoint.cpp
    breakpoint_sinks.cpp
    command_line.cpp
    console.cpp
    doctor.cpp
    fanout.cpp
    front.cpp
    hunt.cpp
    interrupts.cpp
    main.cpp
    options.cpp
    outputs.cpp
    printer.cpp
    progress.cpp
    read.cpp
    report.cpp
    stack.cpp
    stat.cpp
    stat_table.cpp
    watch.cpp
    worker.cpp
)
trapline_configure(trapline_cli)
target_link_libraries(trapline_cli PRIVATE trapline)
set_target_properties(trapline_cli PROPERTIES OUTPUT_NAME trapline RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
