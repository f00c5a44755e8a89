#include "textflag.h"

// func getrlimit(limit *[2]uint64)
TEXT ·getrlimit(SB), NOSPLIT, $0-8
	MOVD $163, R8 // SYS_getrlimit
	MOVD $7, R0   // RLIMIT_NOFILE
	MOVD limit+0(FP), R1
	SVC
	RET
