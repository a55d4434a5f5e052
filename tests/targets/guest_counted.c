// A program for arm64 whose every instruction is known: STRAIGHT of them in a row, of which number CALL is a
// system call, then a loop of ROUNDS rounds. That makes STRAIGHT + 2 * ROUNDS + 3. Build it with -nostdlib.
#define TEXT(macro) QUOTED(macro)
#define QUOTED(value) #value

// clang-format off
asm(".globl _start\n"
    "_start:\n"
    "    .rept " TEXT(CALL) " - 2\n"
    "    nop\n"
    "    .endr\n"
    "    mov x8, 172\n"  // getpid
    "    svc 0\n"
    "    .rept " TEXT(STRAIGHT) " - " TEXT(CALL) "\n"
    "    nop\n"
    "    .endr\n"
    "    ldr x0, =" TEXT(ROUNDS) "\n"
    "1:  subs x0, x0, 1\n"
    "    b.ne 1b\n"
    "    mov x8, 93\n"  // exit
    "    svc 0\n");
