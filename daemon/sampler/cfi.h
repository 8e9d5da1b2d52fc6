/* SPDX-License-Identifier: Apache-2.0 */
/*
 * How to get from a native frame to its caller's, by the unwind tables in a process's memory. Only
 * the one entry that is needed is read and given to libdw: PyTorch's tables alone are 20 MB, and a
 * mapped file that its owner cut short would end us with SIGBUS.
 */
#pragma once

#include "daemon/target/target.h"

enum cfi_base {
	CFI_UNKNOWN,
	CFI_OUTERMOST,
	CFI_SP,
	CFI_FRAME_POINTER,
	CFI_AT_FRAME_POINTER, /* saved there by a function that realigned the stack */
};

enum cfi_saved {
	CFI_UNCHANGED,
	CFI_FROM_BASE,
	CFI_FROM_FRAME_POINTER,
};

/* The base is the caller's stack pointer, just above the return address. */
struct cfi_rule {
	int32_t base_offset;
	int16_t saved_offset;
	uint8_t base;  /* an enum cfi_base */
	uint8_t saved; /* an enum cfi_saved: where the caller's frame pointer is */
};

/* The rule at @ip, in the program or library whose ELF header is at @image_start. */
struct cfi_rule cfi_find(const struct target *target, uint64_t image_start, uint64_t ip);
