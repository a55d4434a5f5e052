trapline_test(guest
    counter_test.cpp
    kernel_test.cpp
    machine_test.cpp
)
target_link_libraries(guest_tests PRIVATE watch_fixture)
