#include "names.h"

__thread long plugin_pad = 1;
__thread int plugin_depth;
struct {
    int retries, limit;
} plugin_config = {1, 2};

void plugin_report(void) {
    PLACE(plugin_depth);
    PLACE_AS("libnames.so::plugin_config.limit", &plugin_config.limit, sizeof(int));
}
