#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 231

// func clone(number, a1, a2, a3 uintptr, calls **Call, state *childState) int
TEXT ·clone(SB), NOSPLIT, $0-56
	CALL runtime·entersyscall(SB)
	MOVQ number+0(FP), AX
	MOVQ a1+8(FP), DI
	MOVQ a2+16(FP), SI
	MOVQ a3+24(FP), DX
	MOVQ calls+32(FP), R12
	MOVQ state+40(FP), R13
	LEAQ childState_sharing(R13), R10 // child_tid
	XORQ R8, R8
	SYSCALL
	TESTQ AX, AX
	JEQ  next
	MOVQ AX, ret+48(FP)
	CALL runtime·exitsyscall(SB)
	RET

	// The child. The stack is the parent's, and must not be touched.
next:
	MOVQ (R12), BX
	ADDQ $8, R12
	XORQ DI, DI
	TESTQ BX, BX
	JEQ  exit
	MOVQ Call_number(BX), AX
	MOVQ (Call_args+0)(BX), DI
	MOVQ (Call_args+8)(BX), SI
	MOVQ (Call_args+16)(BX), DX
	MOVQ (Call_args+24)(BX), R10
	MOVQ (Call_args+32)(BX), R8
	MOVQ (Call_args+40)(BX), R9
	SYSCALL
	CMPQ AX, $-4095
	JCC  errno
	MOVQ (Call_results+0)(BX), CX
	TESTQ CX, CX
	JEQ  next
	MOVL AX, (CX)
	MOVQ (Call_results+8)(BX), CX
	TESTQ CX, CX
	JEQ  next
	MOVL AX, (CX)
	MOVQ (Call_results+16)(BX), CX
	TESTQ CX, CX
	JEQ  next
	MOVL AX, (CX)
	JMP  next

errno:
	NEGQ AX
	MOVQ Call_tolerated(BX), CX
	CMPQ CX, AX
	JEQ  next
	CMPQ CX, $-1
	JEQ  next
	MOVQ BX, childState_call(R13)
	MOVQ AX, childState_errno(R13)
	MOVQ $127, DI

exit:
	MOVQ $SYS_exit_group, AX
	SYSCALL
	JMP  exit
