trapline_part(digest
    digest.cpp
    groups.cpp
    pattern.cpp
    stack_table.cpp
    values.cpp
)
