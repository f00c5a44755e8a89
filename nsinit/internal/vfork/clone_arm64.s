#include "go_asm.h"
#include "textflag.h"

#define SYS_exit_group 94

// func clone(number, a1, a2, a3 uintptr, calls **Call, state *childState) int
TEXT ·clone(SB), NOSPLIT, $0-56
	BL   runtime·entersyscall(SB)
	MOVD number+0(FP), R8
	MOVD a1+8(FP), R0
	MOVD a2+16(FP), R1
	MOVD a3+24(FP), R2
	MOVD calls+32(FP), R19
	MOVD state+40(FP), R20
	MOVD ZR, R3
	ADD  $childState_sharing, R20, R4 // child_tid
	SVC
	CBZ  R0, next
	MOVD R0, ret+48(FP)
	BL   runtime·exitsyscall(SB)
	RET

	// The child. The stack is the parent's, and must not be touched.
next:
	MOVD.P 8(R19), R21
	MOVD ZR, R0
	CBZ  R21, exit
	MOVD Call_number(R21), R8
	MOVD (Call_args+0)(R21), R0
	MOVD (Call_args+8)(R21), R1
	MOVD (Call_args+16)(R21), R2
	MOVD (Call_args+24)(R21), R3
	MOVD (Call_args+32)(R21), R4
	MOVD (Call_args+40)(R21), R5
	SVC
	CMN  $4095, R0
	BCS  errno
	MOVD (Call_results+0)(R21), R9
	CBZ  R9, next
	MOVW R0, (R9)
	MOVD (Call_results+8)(R21), R9
	CBZ  R9, next
	MOVW R0, (R9)
	MOVD (Call_results+16)(R21), R9
	CBZ  R9, next
	MOVW R0, (R9)
	B    next

errno:
	NEG  R0, R0
	MOVD Call_tolerated(R21), R9
	CMP  R9, R0
	BEQ  next
	CMN  $1, R9
	BEQ  next
	MOVD R21, childState_call(R20)
	MOVD R0, childState_errno(R20)
	MOVD $127, R0

exit:
	MOVD $SYS_exit_group, R8
	SVC
	B    exit
