trapline_part(heap
    allocators.cpp
    block_table.cpp
    logged_calls.cpp
    pools.cpp
    tracker.cpp
)
