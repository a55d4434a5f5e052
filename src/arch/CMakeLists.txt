trapline_part(arch
    x86/registers.cpp
    x86/slots.cpp
)
