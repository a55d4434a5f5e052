// C's ways to lay out data. Linked with names_data_other.c.
#include <stdatomic.h>
#include <stdbool.h>

#include "names.h"

enum colour { red, green = 5, blue = -2 };
enum wide { wide_low = 1, wide_high = 200 };
typedef struct node {
    long key;
    struct node* next;
} node_t;
struct hidden;
struct packet {
    int length;
    char data[];
};

struct old_packet {
    char kind[1];
    char data[1];
} * old_packet, lone_packet;

struct server {
    char name[12];
    enum colour colour;
    struct {
        short x, y;
    } origin;
    union {
        unsigned word;
        unsigned char bytes[4];
    };
    unsigned low : 3, high : 5;
    int negative : 7;
    bool busy;
    float ratio;
    double grid[3][4];
    node_t* head;
    void (*callback)(void);
};

void greet(void) {}
void print_other(void);
struct hidden* opaque;

node_t second = {22, NULL}, first = {11, &second}, *nowhere;
struct server server = {"alpha", blue, {-3, 4}, {0x01020304},    5,      17,
                        -9,      true, 0.5f,    {[2][1] = 2.25}, &first, greet};
struct slot {
    long key, value;
} table[1 << 24];
struct packet* packet;
char buffer[64] = "0123456789abcdefghijklmnopqrstuvwxyz";
const char* motto = "measure twice";
int numbers[4] = {10, 20, 30, 40}, *cursor = &numbers[1], chosen = 2;
unsigned count = 3;
signed char small = -5;
long double precise = 1.5L;
__int128 huge = -7;
enum wide wide = wide_high;
atomic_int ready = 7;
static int size = 1;
int twice = 1;

OUTLINED int* tally(void) {
    static int calls = 41;
    return &calls;
}

INLINED int* inlined_tally(void) {
    static int calls = 42;
    return &calls;
}

int main(void) {
    packet = calloc(1, 64);
    old_packet = calloc(1, 64);
    PLACE_AS("old_packet->data[9..12]", (char*)old_packet + 10, 3);
    PLACE(server);
    PLACE(server.colour);
    PLACE(server.origin.y);
    PLACE(server.word);
    PLACE(server.bytes[2]);
    PLACE(server.grid[2]);
    PLACE(server.grid[2][1]);
    PLACE(server.head->next->key);
    PLACE(*server.head);
    PLACE(table[65535].value);
    PLACE(*cursor);
    PLACE(cursor[2]);
    PLACE(cursor[-1]);
    PLACE(*(cursor + 1));
    PLACE(numbers[chosen]);
    PLACE(ready);
    PLACE(packet->data[9]);
    PLACE(((struct slot*)&first)->value);
    PLACE(((node_t*)buffer)->next);
    PLACE(*(short*)(buffer + 6));
    PLACE(*(char(*)[16])motto);
    PLACE(precise);
    PLACE(huge);
    PLACE(count);
    PLACE(small);
    PLACE(wide);
    PLACE(nowhere);
    PLACE(optind);
    PLACE_AS("buffer[16..32]", buffer + 16, 16);
    PLACE_AS("buffer[60..]", buffer + 60, 4);
    PLACE_AS("cursor[1..3]", cursor + 1, 8);
    PLACE_AS("server+0x10", &server.origin, sizeof server.origin);
    PLACE_AS("server+0x12", &server.origin.y, 2);
    PLACE_AS("first+1/3", (char*)&first + 1, 3);
    PLACE_AS("cursor+4/2", (char*)&cursor + 4, 2);
    PLACE_AS("packet->data/20", packet->data, 20);
    PLACE_AS("names_data.c::size", &size, sizeof size);
    PLACE_AS("::twice", &twice, sizeof twice);
    PLACE_AS("tally::calls", tally(), sizeof(int));
    PLACE_AS("inlined_tally::calls", inlined_tally(), sizeof(int));
    PLACE_AS("greet:x", greet, 1);
    PLACE_AS("*server.callback:x", greet, 1);
    print_other();
    STOP();
    nowhere = &first;
    STOP();
    return opaque == NULL;
}
