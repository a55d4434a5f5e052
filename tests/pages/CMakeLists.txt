trapline_test(pages
    guard_test.cpp
    keys_test.cpp
    plan_test.cpp
)
target_link_libraries(pages_tests PRIVATE watch_fixture)
