// The library that plugin_host.c loads.
int calls;

__attribute__((constructor)) static void on_load(void) {
    calls = 100;
}

void serve(void) {
    calls++;
}
