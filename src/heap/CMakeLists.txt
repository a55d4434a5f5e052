trapline_part(heap
    allocators.cpp
    block_table.cpp
    pools.cpp
    tracker.cpp
)
