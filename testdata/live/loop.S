// Runs exactly 100,000,010 instructions in user code, on arm64. All but 8 are those of a leaf without a frame.
    .globl _start
    .type _start, %function
_start:
    mov x29, #0
    bl caller
    mov x8, #93         // exit, with the 0 that the loop has left in x0
    svc #0
    .size _start, . - _start

    .type caller, %function
caller:
    stp x29, x30, [sp, #-16]!
    bl leaf
    ldp x29, x30, [sp], #16
    ret
    .size caller, . - caller

    .type leaf, %function
leaf:
    ldr x0, =50000000
1:  subs x0, x0, #1
    b.ne 1b
    ret
    .size leaf, . - leaf
