// watch_shop [STATUS | crash | exec COMMAND...]: three writes and a read, in a known order.
#include "target.h"

volatile int stock = 40;

INLINED void adjust(int change) {
    stock = stock + change;  // @adjust
}

OUTLINED void restock(int count) {
    adjust(count);  // @restock
    BARRIER();
}

OUTLINED void set_stock(int count) {
    stock = count;  // @set_stock
}

OUTLINED int count_stock(void) {
    return stock;  // @count_stock
}

OUTLINED void trade(void) {
    restock(12);  // @trade
    set_stock(49);
    set_stock(49);
    BARRIER();
}

int main(int argc, char** argv) {
    trade();  // @main
    printf("stock %d\n", count_stock());
    fflush(stdout);
    if (argc < 2) return 0;
    if (strcmp(argv[1], "crash") == 0) __builtin_trap();
    if (strcmp(argv[1], "exec") == 0) execvp(argv[2], argv + 2);
    return atoi(argv[1]);
}
