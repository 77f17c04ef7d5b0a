// Runs exactly 100,000,011 instructions in user code, on arm64. Nearly all are those of a leaf without a frame.
    .globl _start
    .type _start, %function
_start:
    .cfi_startproc
    .cfi_undefined x30
    mov x29, #0
    bl caller
    mov x8, #93         // exit, with the 0 that the loop has left in x0
    svc #0
    .cfi_endproc
    .size _start, . - _start

    .type caller, %function
caller:
    .cfi_startproc
    stp x29, x30, [sp, #-16]!
    .cfi_def_cfa_offset 16
    .cfi_offset x29, -16
    .cfi_offset x30, -8
    mov x29, sp
    bl leaf
    ldp x29, x30, [sp], #16
    ret
    .cfi_endproc
    .size caller, . - caller

    .type leaf, %function
leaf:
    .cfi_startproc
    ldr x0, =50000000
1:  subs x0, x0, #1
    b.ne 1b
    ret
    .cfi_endproc
    .size leaf, . - leaf
