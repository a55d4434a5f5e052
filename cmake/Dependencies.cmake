find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
pkg_check_modules(TRAPLINE_PC REQUIRED libbpf libdw libelf libdeflate liblzma libzstd zlib)

# The folder of src/arch, and the library that it disassembles with.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    set(TRAPLINE_ARCH x86)
    set(TRAPLINE_DISASSEMBLER Zydis)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    set(TRAPLINE_ARCH arm64)
    set(TRAPLINE_DISASSEMBLER capstone)
else()
    message(FATAL_ERROR "trapline runs on x86-64 and arm64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()
find_library(DISASSEMBLER_LIBRARY ${TRAPLINE_DISASSEMBLER} REQUIRED)

find_library(SIMDJSON_LIBRARY simdjson REQUIRED)
find_library(IBERTY_LIBRARY iberty REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)

# What a program that links the static library must link too, each before those that it uses.
set(TRAPLINE_LINK_LIBRARIES bpf dw elf fmt ${TRAPLINE_DISASSEMBLER} simdjson iberty deflate lzma zstd z ${CMAKE_DL_LIBS})

# The processor's own event names. The library itself is loaded only when a name needs it.
find_path(PFM_INCLUDE_DIR perfmon/pfmlib_perf_event.h REQUIRED)
