// Parameters and locals. Each function says where its variables are once the test has looked.
#include "names.h"

struct node {
    long key;
    struct node* next;
};
struct node root = {42, NULL};
int level, turns = 3;

OUTLINED void sink(long value) {
    ESCAPE(value);
}

OUTLINED int parse(int rounds) {
    int errors = 0;
    char field[40];
    ESCAPE(&errors);
    ESCAPE(field);
    if (rounds > 0) errors += parse(rounds - 1);
    PLACE_AS("parse::errors", &errors, sizeof errors);
    PLACE_AS("parse::field[8..16]", field + 8, 8);
    return errors;
}

OUTLINED void aligned(void) {
    _Alignas(128) long block[4];
    ESCAPE(block);
    PLACE_AS("aligned::block", block, sizeof block);
}

OUTLINED void publish(double weight, struct node* node, int flags) {
    ESCAPE(&node);
    sink(node->key + flags + (long)weight);
    BARRIER();
}

// The body starts with the head of a loop.
OUTLINED void spin(int* left) {
    do sink(--*left);
    while (*left > 0);
}

OUTLINED struct node* make_node(void) {
    BARRIER();
    return &root;
}
OUTLINED struct node copy_node(void) {
    BARRIER();
    return root;
}
OUTLINED signed char minus_one(void) {
    BARRIER();
    return -1;
}

OUTLINED void leaf(void) {
    level++;
}

INLINED void helper(int step) {
    leaf();
    sink(step);
}

OUTLINED void outer(long length, long unused) {
    for (int i = 0; i < turns; i++) {
        helper(i + 100);
        // @blank
        sink(length + i);  // @loop
    }
}

int main(int argc, char** argv) {
    STOP();
    parse(1);
    aligned();
    publish(1.5, &root, 7);
    int left = 3;
    spin(&left);
    ESCAPE(make_node());
    sink(minus_one());
    sink(copy_node().key);
    outer(31 + argc, 77);
    free(strdup(argv[0]));
    STOP();
}
