// A tiny hypervisor that runs each instruction below as a guest, and prints a line for its trap:
// the syndrome, whether the guest would go on at that instruction or the next, and the text.
// `scripts/test arm64` runs it on QEMU's CPU, and compares its output with recorded.txt.

        .equ    UART, 0x09000000
        .equ    NO_MEMORY, 0x20000000
        .equ    PSCI_SYSTEM_OFF, 0x84000008
        // HCR_EL2: a 64-bit guest with its own address space, whose smc, wfi, feature registers
        // and LORegions trap.
        .equ    TRAPS, 1 << 35 | 1 << 31 | 1 << 19 | 1 << 18 | 1 << 13 | 1
        // MDCR_EL2: so do the debugger's locks, its other registers and the PMU.
        .equ    DEBUG_TRAPS, 1 << 10 | 1 << 9 | 1 << 6
        // VTCR_EL2: 32 bits of address, in one table of four 1 GiB blocks.
        .equ    TRANSLATION, 1 << 31 | 1 << 6 | 32

        .macro  try instruction:vararg
        adr     x20, 1f
        adr     x21, 2f
        adr     x22, 3f
        \instruction
1:      b       3f
2:      .asciz  "\instruction\n"
        .balign 4
3:
        .endm

        .global _start
_start: adr     x0, vectors
        msr     vbar_el2, x0
        adr     x0, blocks
        msr     vttbr_el2, x0
        ldr     x0, =TRANSLATION
        msr     vtcr_el2, x0
        ldr     x0, =TRAPS
        msr     hcr_el2, x0
        mov     x0, DEBUG_TRAPS
        msr     mdcr_el2, x0
        mov     x0, 3 << 20
        msr     cpacr_el1, x0
        mov     x0, 0x3c5
        msr     spsr_el2, x0
        adr     x0, guest
        msr     elr_el2, x0
        mov     x1, NO_MEMORY
        eret

guest:  try     ldrb w2, [x1]
        try     ldrh w3, [x1]
        try     ldr w4, [x1]
        try     ldr x30, [x1]
        try     ldar w5, [x1]
        try     ldrsb w6, [x1]
        try     ldrsb x7, [x1]
        try     ldrsh w8, [x1]
        try     ldrsw x9, [x1]
        try     ldr wzr, [x1]
        try     strb w2, [x1]
        try     strb wzr, [x1]
        try     strh w2, [x1]
        try     str w30, [x1]
        try     ldp x2, x3, [x1]
        try     ldr w2, [x1], 4
        try     str q0, [x1]
        try     br x1
        try     hvc 0
        try     hvc 7
        try     smc 0
        try     wfi
        try     msr oslar_el1, xzr
        try     msr osdlr_el1, x2
        try     msr lorc_el1, xzr
        try     msr pmuserenr_el0, xzr
        try     msr mdccint_el1, x2
        try     mrs x3, mdccint_el1
        try     mrs x3, oslsr_el1
        try     mrs x3, id_aa64isar2_el1
        try     mrs xzr, id_aa64isar2_el1
        try     mrs x3, pmccntr_el0
        try     msr pmcr_el0, x2
        mov     x22, 0
        hvc     0

trap:   cbz     x22, off
        mov     x10, UART
        mrs     x11, esr_el2
        mov     x12, 28
1:      lsr     x13, x11, x12
        and     x13, x13, 15
        adr     x14, digits
        ldrb    w13, [x14, x13]
        strb    w13, [x10]
        subs    x12, x12, 4
        b.ge    1b
        mrs     x11, elr_el2
        cmp     x11, x20
        adr     x11, next
        adr     x12, same
        csel    x11, x11, x12, eq
        bl      print
        mov     x11, x21
        bl      print
        msr     elr_el2, x22
        eret

print:  ldrb    w13, [x11], 1
        cbz     w13, 1f
        strb    w13, [x10]
        b       print
1:      ret

off:    ldr     x0, =PSCI_SYSTEM_OFF
        smc     0

digits: .ascii  "0123456789abcdef"
same:   .asciz  " same "
next:   .asciz  " next "

        .balign 2048
vectors:
        .skip   0x400
        b       trap

        // Only the second block is there: RAM, with full access.
        .balign 4096
blocks: .quad   0, 0x40000000 | 0x7fd, 0, 0
