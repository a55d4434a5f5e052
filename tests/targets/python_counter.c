// A library for python_caller.py.
long counter;

void count(void) {
    ++counter;
}
