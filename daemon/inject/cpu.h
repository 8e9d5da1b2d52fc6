/* SPDX-License-Identifier: Apache-2.0 */
/*
 * All that the injector knows about the processor: a stopped thread's registers, signal frames,
 * and a few instructions. x86_64.c implements it. Only the thread's tracer may use a @tid.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

#define CPU_VECTOR_LIMIT_BYTES 16384
#define CPU_RESCUE_LIMIT_BYTES (CPU_VECTOR_LIMIT_BYTES + 4096)
#define CPU_KEPT_LIMIT 2

/* The architecture as seccomp filters see it. */
extern const uint32_t cpu_audit_arch;

struct cpu_registers {
	uint64_t pc, sp, thread_pointer;
	long call; /* the system call that the thread is in, or -1 */
	uint64_t arguments[3];
	bool entering;	  /* the call has yet to run */
	bool interrupted; /* the call was blocked, and our stop woke it */
	struct user_regs_struct raw;
};

/* Everything about a thread that a function call could change. */
struct cpu_state {
	struct cpu_registers registers;
	uint64_t signal_mask;
	int vector_kind;
	size_t vector_bytes;
	uint8_t vector[CPU_VECTOR_LIMIT_BYTES];
};

/* Instructions in the job's libc that we return into, so that no code has to be written. */
struct cpu_stubs {
	uint64_t sigreturn;
	uint64_t keep_result; /* moves a function's result to where the former leaves it alone */
	uint8_t result_register;
	uint64_t copy_words; /* wmemcpy(), which the caller fills in */
};

/* A variable of the thread that our calls may change, such as errno. */
struct cpu_kept {
	uint64_t address, value;
	size_t size_bytes; /* 4 or 8 */
};

/* Bytes for the thread's stack that undo the borrowing by themselves when a call returns. */
struct cpu_rescue {
	uint64_t address; /* also the stack pointer to start each call with */
	size_t size_bytes;
	uint8_t bytes[CPU_RESCUE_LIMIT_BYTES];
};

/* These return 0 or negative errno. */
int cpu_read_registers(pid_t tid, struct cpu_registers *ret_registers);
int cpu_write_registers(pid_t tid, const struct cpu_registers *registers);
int cpu_read_vector(pid_t tid, struct cpu_state *state);
int cpu_write_vector(pid_t tid, const struct cpu_state *state);

/* Searches @code, which the job has at @address. Returns whether both stubs were there. */
bool cpu_find_stubs(const uint8_t *code, size_t size_bytes, uint64_t address,
		    struct cpu_stubs *stubs);

/* From the code of __errno_location(): where errno's offset from the thread pointer is, or 0. */
uint64_t cpu_find_errno_slot(const uint8_t code[16], uint64_t address);

/* The highest address below the stack pointer that the thread is not using. */
uint64_t cpu_free_stack(const struct cpu_registers *registers);

void cpu_build_rescue(const struct cpu_state *state, const struct cpu_stubs *stubs,
		      const struct cpu_kept *kept, size_t kept_count, uint64_t top,
		      struct cpu_rescue *ret_rescue);

/* Makes the registers of a stop start a call that returns into @rescue. */
void cpu_aim_at_call(struct cpu_registers *registers, const struct cpu_rescue *rescue,
		     uint64_t function, uint64_t first, uint64_t second);

/* Whether this stop is at the rescue's first system call. Gives the function's low 32 bits. */
bool cpu_call_returned(const struct cpu_registers *registers, const struct cpu_stubs *stubs,
		       const struct cpu_rescue *rescue, int *ret_value);

/* Makes the registers of any stop in a call lead to the start of the rescue instead. */
void cpu_aim_at_rescue(struct cpu_registers *registers, const struct cpu_stubs *stubs,
		       const struct cpu_rescue *rescue);

/* Whether @count words of stack begin with a signal frame. Gives the mask that it restores. */
bool cpu_is_signal_frame(const uint64_t *words, size_t count, const struct cpu_stubs *stubs,
			 uint64_t *ret_mask);

/* Whether a thread's status file shows a shadow stack, which would take our returns for attacks. */
bool cpu_has_shadow_stack(const char *status);
