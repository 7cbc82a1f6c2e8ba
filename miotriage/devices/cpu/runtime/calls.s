# Prepended to every traced kernel. To the compiler a hook is a call, so it would spill every value around it. It is
# told instead that calls preserve the registers below, and each real call saves them. That moves the stack pointer, so
# the callee must have no argument on the stack. assembly.py sets .Lvector_bytes.

.set .Lsaved_bytes, 14 * .Lvector_bytes + 32

.macro move_register instruction, register, offset, save
    .if \save
    \instruction \register, \offset + 8(%rsp)
    .else
    \instruction \offset + 8(%rsp), \register
    .endif
.endm

.macro move_registers save
    .irp index, 8, 9, 10, 11
    move_register movq, %r\index, (8*\index-64), \save
    .endr
    .irp index, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    .if .Lvector_bytes == 64
    move_register vmovups, %zmm\index, (64*\index-96), \save
    .elseif .Lvector_bytes == 32
    move_register vmovups, %ymm\index, (32*\index-32), \save
    .else
    move_register movups, %xmm\index, (16*\index), \save
    .endif
    .endr
    ret
.endm

.macro call_preserving callee:vararg
    subq    $.Lsaved_bytes, %rsp
    call    .Lsave_registers
    call    \callee
    call    .Lrestore_registers
    addq    $.Lsaved_bytes, %rsp
.endm

    .text
.Lsave_registers:
    move_registers 1
.Lrestore_registers:
    move_registers 0

