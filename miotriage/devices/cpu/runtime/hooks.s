# Follows calls.s. assembly.py replaces each call that -fsanitize=thread makes before an access by one
# of these macros. As in a call, the address is in %rdi, and they may clobber the flags, %rax, %rcx, %rdx and %rsi.
# `mode` is abi.h's AccessMode.

.macro subtract_start                       # leaves the region's CachedBounds in %rax, and the offset in %rdi
    movq    miotriage_cached_bounds@gottpoff(%rip), %rcx
    movq    %rdi, %rax
    shrq    $31, %rax                       # the region's index times sizeof(CachedBounds)
    andl    $511 * 128, %eax
    addq    %fs:(%rcx), %rax
    subq    (%rax), %rdi
.endm

.macro call_slow_path mode, alignment, resume
    addq    (%rax), %rdi
    leaq    \resume(%rip), %rcx
    movl    $\mode | \alignment << 8, %edx
    call    .Lslow_path
    jmp     \resume
    .subsection 0
.endm

.macro trace_value mode, shift              # of 2^shift bytes, aligned to its size
    subtract_start
    .if \shift
    rorq    $\shift, %rdi                   # a misaligned offset becomes huge
    .endif
    cmpq    8 + 40 * (\mode & 1) + 8 * \shift(%rax), %rdi
    jae     .Lslow\@
.Lresume\@:
    .subsection 1
.Lslow\@:
    rolq    $\shift, %rdi
    movl    $1 << \shift, %esi
    call_slow_path \mode, (1<<\shift), .Lresume\@
.endm

.macro trace_range mode, alignment          # the size is in %rsi
    subtract_start
    movq    %rdi, %rdx
    addq    %rsi, %rdx
    jc      .Lslow\@
    cmpq    8 + 40 * (\mode & 1)(%rax), %rdx
    ja      .Lslow\@
    .if \alignment > 1
    testb   $\alignment - 1, %dil
    jnz     .Lslow\@
    .endif
.Lresume\@:
    .subsection 1
.Lslow\@:
    call_slow_path \mode, \alignment, .Lresume\@
.endm

    .text
.Lslow_path:
    .irp register, rdi, rsi, rdx, rcx, r8, r9, r10, r11, rax  # the last aligns the stack
    pushq   %\register
    .endr
    call    *miotriage_try_logging_read@GOTPCREL(%rip)
    testb   %al, %al
    .irp register, rax, r11, r10, r9, r8, rcx, rdx, rsi, rdi
    popq    %\register
    .endr
    jnz     1f
    pushq   %rax
    call_preserving *miotriage_slow_path@GOTPCREL(%rip)
    popq    %rax
1:  ret

__tsan_init:
__tsan_vptr_update:
    ret
