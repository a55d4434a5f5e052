trapline_test(engines
    backlog_test.cpp
    bpf_test.cpp
    capture_test.cpp
    limits_test.cpp
    rig.cpp
)
