// DWARF 4 for hostile.c, in a few hundred bytes, that a trusting reader would never finish.
    .section .note.GNU-stack, "", %progbits

    .section .debug_abbrev
abbreviations:
    // Code, tag, has children; then pairs of attribute and form.
    .byte 1, 0x11, 1, 0, 0                                      // compile_unit
    .byte 2, 0x34, 0, 0x03, 0x08, 0x49, 0x13, 0x02, 0x18, 0, 0  // variable: name, type, location
    .byte 3, 0x16, 0, 0x49, 0x13, 0, 0                          // typedef: type
    .byte 4, 0x17, 1, 0x0b, 0x0b, 0, 0                          // union_type: byte_size
    .byte 5, 0x0d, 0, 0x49, 0x13, 0, 0                          // member: type
    .byte 6, 0x39, 1, 0x01, 0x13, 0, 0                          // namespace: sibling
    .byte 7, 0x0b, 1, 0x01, 0x13, 0, 0                          // lexical_block: sibling
    .byte 8, 0x2e, 1, 0x03, 0x08, 0x11, 0x01, 0x12, 0x0b, 0, 0  // subprogram: name, low_pc, high_pc
    .byte 9, 0x11, 1, 0x11, 0x01, 0x12, 0x0b, 0, 0              // compile_unit: low_pc, high_pc
    .byte 0

.macro unit name
\name:
    .4byte \name\()_end - \name - 4
    .2byte 4
    .4byte abbreviations
    .byte 8
.endm

.macro variable name, type
    .byte 2
    .asciz "\name"
    .4byte \type
    .byte 9, 0x03  // DW_OP_addr
    .8byte \name
.endm

// Entries inside one another, each of which calls its child its sibling.
.macro tangle code, start
    .rept 60
    .byte \code
    .4byte . + 4 - \start
    .endr
    .fill 60, 1, 0
.endm

    .section .debug_info
unit types
    .byte 1
    variable cyclic, itself-types
    variable branching, unions-types
itself:
    .byte 3
    .4byte itself - types
unions:
    // Each union has the next as both of its anonymous members.
    .rept 60
    .byte 4, 8, 5
    .4byte 1f - types
    .byte 5
    .4byte 1f - types
    .byte 0
1:
    .endr
    .byte 4, 8, 0
    .byte 0
types_end:

unit namespaces
    .byte 1
    tangle 6, namespaces
    variable account, 0
    .byte 0
namespaces_end:

unit blocks
    .byte 9
    .8byte serve
    .byte 16
    .byte 8
    .asciz "serve"
    .8byte serve
    .byte 16
    tangle 7, blocks
    .byte 0, 0
blocks_end:
