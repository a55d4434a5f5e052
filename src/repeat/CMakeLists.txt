trapline_part(repeat
    inputs.cpp
    journal.cpp
    launcher.cpp
    layout.cpp
)
