trapline_test(random
    judge.cpp
    program.cpp
    random_test.cpp
    statements.cpp
)
target_link_libraries(random_tests PRIVATE watch_fixture)
