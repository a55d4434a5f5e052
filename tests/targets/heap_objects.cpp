// Writes to an object after `delete`, once an exception has left `new` without a return.
#include <new>

#include "target.h"

struct Item {
    long head[4];
    volatile long value;
};

OUTLINED Item* keep(Item* item) {
    return item;
}

OUTLINED Item* make() {
    return keep(new Item);
}

OUTLINED void stray(Item* item) {
    item->value = -1;
}

int main(int argc, char** /*argv*/) {
    try {
        keep(static_cast<Item*>(operator new(SIZE_MAX / 2 - argc)));
    } catch (const std::bad_alloc&) {
        Item* item = make();
        delete item;
        stray(item);
        make()->value = 2;
    }
}
