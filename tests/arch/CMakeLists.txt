trapline_test(arch
    blame_test.cpp
    bytes_test.cpp
    machine.cpp
    preview_test.cpp
    registers_test.cpp
    values_test.cpp
)
