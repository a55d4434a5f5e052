trapline_test(pages
    failure_test.cpp
    hazard_test.cpp
    keys_test.cpp
    plan_test.cpp
    protection_test.cpp
    userfaultfd_test.cpp
)
target_link_libraries(pages_tests PRIVATE watch_fixture)
