trapline_part(digest
    values.cpp
)
