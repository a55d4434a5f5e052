// A library for moving.c to load and unload.
long calls = 1;

__attribute__((constructor)) static void count_load(void) {
    ++calls;
}
