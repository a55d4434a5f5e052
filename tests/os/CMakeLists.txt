trapline_test(os
    launch_test.cpp
    memory_test.cpp
    perf_event_test.cpp
    permissions_test.cpp
)
