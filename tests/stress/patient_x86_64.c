// SPDX-License-Identifier: Apache-2.0
#include <stdint.h>
#include <string.h>

#include "tests/stress/patient.h"

#define FLAG_DIRECTION 0x400
#define GENERAL "rax,rcx,rdx,r8,r9,r10,r11,r12,r13,r14,r15"
#define SIXTEEN "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define THIRTY_TWO SIXTEEN ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"

struct values {
	uint64_t vectors[32][8], general[11], red_zone[16];
};

/* clang-format off */
#define EACH(list, step, code) ".irp n," list "\n" code "\n.set at, at + " #step "\n.endr\n"

/* Loads @in, spins with the direction flag set, and stores to @out. */
#define SPIN(move, vector, numbers)                                                                \
	__asm__ volatile(                                                                          \
		"sub $128, %%rsp\n"                                                                \
		".set at, 2136\n" EACH(SIXTEEN, 8, "mov at(%0), %%rax; mov %%rax, \\n*8-128(%%rsp)")\
		".set at, 0\n" EACH(numbers, 64, move " at(%0), %%" vector "\\n")                  \
		".set at, 2048\n" EACH(GENERAL, 8, "mov at(%0), %%\\n")                            \
		"std\n1: pause\ncmpl $0, (%2)\nje 1b\n"                                            \
		".set at, 0\n" EACH(numbers, 64, move " %%" vector "\\n, at(%1)")                  \
		".set at, 2048\n" EACH(GENERAL, 8, "mov %%\\n, at(%1)")                            \
		EACH(SIXTEEN, 8, "mov \\n*8-128(%%rsp), %%rax; mov %%rax, at(%1)")                 \
		"pushf\npop %2\ncld\nadd $128, %%rsp\n"                                            \
		: "+S"(from), "+D"(to), "+b"(flags) :                                              \
		: "rax", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15",       \
		  "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",  \
		  "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc")
/* clang-format on */

bool spin_on_registers(const volatile sig_atomic_t *done)
{
	struct values in, out;
	for (size_t i = 0; i < sizeof(in); i++)
		((uint8_t *)&in)[i] = i % 251 + 1;
	out = in;

	struct values *from = &in, *to = &out;
	uintptr_t flags = (uintptr_t)done;
	if (__builtin_cpu_supports("avx512f"))
		SPIN("vmovdqu64", "zmm", THIRTY_TWO);
	else if (__builtin_cpu_supports("avx"))
		SPIN("vmovdqu", "ymm", SIXTEEN);
	else
		SPIN("movdqu", "xmm", SIXTEEN);
	return (flags & FLAG_DIRECTION) && !memcmp(&in, &out, sizeof(in));
}
