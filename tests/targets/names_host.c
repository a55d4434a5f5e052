// Uses a variable of the library that it is linked with, and so gets a copy of it.
#include "names.h"

extern char plugin_config[8];
void plugin_report(void);

int main(void) {
    PLACE_AS("plugin_config", plugin_config, 8);
    plugin_report();
    STOP();
}
