trapline_part(os
    descriptor.cpp
    proc.cpp
)
