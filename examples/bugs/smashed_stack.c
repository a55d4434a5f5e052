// A name is copied into a buffer on the stack with no look at its length. A long one reaches the local
// beside the buffer, and a longer one the return address.
#include <stdio.h>

static void copy_word(char* to, const char* from) {
    while (*from != '\0') *to++ = *from++;
}

static int parse(const char* line) {
    int errors = 0;
    char name[12] = "";
    copy_word(name, line);
    if (name[0] == '-') errors++;
    return errors;
}

int main(int argc, char** argv) {
    printf("%d errors\n", parse(argc > 1 ? argv[1] : ""));
}
