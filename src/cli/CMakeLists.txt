add_executable(trapline_cli
    command_line.cpp
    main.cpp
    options.cpp
    outputs.cpp
)
trapline_configure(trapline_cli)
target_link_libraries(trapline_cli PRIVATE trapline)
set_target_properties(trapline_cli PROPERTIES OUTPUT_NAME trapline RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
