trapline_objects(trapline_commands EXCLUDE_FROM_ALL
    after.cpp
    breakpoint.cpp
    breakpoint_sinks.cpp
    command_line.cpp
    completion.cpp
    console.cpp
    countdown.cpp
    doctor.cpp
    fanout.cpp
    front.cpp
    help.cpp
    hunt.cpp
    interrupts.cpp
    main.cpp
    man_page.cpp
    options.cpp
    outputs.cpp
    printer.cpp
    progress.cpp
    read.cpp
    report.cpp
    stack.cpp
    stat.cpp
    stat_options.cpp
    stat_table.cpp
    watch.cpp
    why.cpp
    worker.cpp
)

add_executable(trapline_cli)
target_link_libraries(trapline_cli PRIVATE trapline_commands trapline)
set_target_properties(trapline_cli PROPERTIES OUTPUT_NAME trapline RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      EXCLUDE_FROM_ALL $<NOT:$<BOOL:${TRAPLINE_INSTALL}>>)

# The self-contained command. scripts/package makes the archives that Debian does not ship.
add_executable(trapline_static EXCLUDE_FROM_ALL no_dlopen.cpp)
trapline_configure(trapline_static)
target_link_options(trapline_static PRIVATE -static-pie -s -L${PROJECT_BINARY_DIR}/archives LINKER:--wrap=dlopen)
target_link_libraries(trapline_static PRIVATE trapline_commands trapline bz2)
set_target_properties(trapline_static PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
