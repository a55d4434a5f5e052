// Loads a library, calls it, and unloads it.
#include <dlfcn.h>
#include <stdlib.h>

int main(void) {
    void* plugin = dlopen("./libplugin.so", RTLD_NOW);
    if (plugin == NULL) abort();
    void (*serve)(void) = dlsym(plugin, "serve");
    serve();
    return dlclose(plugin);
}
