trapline_test(cli
    breakpoint_test.cpp
    ending_test.cpp
    help_test.cpp
    recipe_test.cpp
    recording_test.cpp
    terminal.cpp
    sigterm_test.cpp
    terminal_test.cpp
    troubleshooting_test.cpp
    usage_test.cpp
)
target_link_libraries(cli_tests PRIVATE watch_fixture)
