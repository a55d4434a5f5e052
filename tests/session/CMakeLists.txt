trapline_test(session
    breakpoint_test.cpp
    copies_test.cpp
    moving_test.cpp
    planning_test.cpp
    stops_test.cpp
    undisturbed_test.cpp
)
target_link_libraries(session_tests PRIVATE watch_fixture)
