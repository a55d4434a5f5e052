trapline_part(stacks
    interpreted.cpp
    python_frames.cpp
    python_objects.cpp
    saved_memory.cpp
    sleeping_thread.cpp
    stack_service.cpp
)
