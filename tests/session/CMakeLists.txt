trapline_test(session moving_test.cpp planning_test.cpp undisturbed_test.cpp ALONE Budgets.*)
target_link_libraries(session_tests PRIVATE watch_fixture)
