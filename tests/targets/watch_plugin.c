// A library that writes to its host's memory.
void plugin_store(volatile long* where) {
    *where = 88;  // @plugin_store
}
