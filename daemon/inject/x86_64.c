// SPDX-License-Identifier: Apache-2.0
/* cpu.h for x86-64. The frame layouts are those of the kernel's arch/x86/kernel/signal_64.c. */
#include "daemon/inject/cpu.h"

#include <cpuid.h>
#include <elf.h>
#include <errno.h>
#include <linux/audit.h>
#include <signal.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "daemon/base/macros.h"
#include "daemon/target/procfs.h"

#define RED_ZONE_BYTES 128
#define USER_CODE_SEGMENT 0x33
#define FLAG_DIRECTION 0x400

/* Results that a tracer sees, and that the kernel replaces before the thread does. */
#define ERESTARTSYS 512
#define ERESTARTNOINTR 513
#define ERESTARTNOHAND 514
#define ERESTART_RESTARTBLOCK 516

#define XSAVE_SOFTWARE_AT 464
#define XSAVE_FEATURES_AT 512
#define XSAVE_MINIMUM_BYTES 576
#define XSAVE_ALIGNMENT 64

const uint32_t cpu_audit_arch = AUDIT_ARCH_X86_64;

/* mov $SYS_rt_sigreturn, %rax; syscall */
static const uint8_t sigreturn_code[] = {0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05};

struct signal_frame {
	uint64_t return_address;
	uint64_t flags, link;
	stack_t alternate_stack;
	struct sigcontext context;
	uint64_t mask;
};

/* A multiple of 16, so that each frame's return address is aligned as a call leaves it. */
#define FRAME_BYTES roundup(sizeof(struct signal_frame), 16)

int cpu_read_registers(pid_t tid, struct cpu_registers *ret_registers)
{
	struct user_regs_struct raw;
	if (ptrace(PTRACE_GETREGS, tid, NULL, &raw) < 0)
		return -errno;

	long call = (long)raw.orig_rax, error = -(long)raw.rax;
	*ret_registers = (struct cpu_registers){
		.pc = raw.rip,
		.sp = raw.rsp,
		.thread_pointer = raw.fs_base,
		.call = MAX(call, -1),
		.arguments = {raw.rdi, raw.rsi, raw.rdx},
		.entering = call >= 0 && error == ENOSYS,
		.interrupted = call >= 0 && (error == EINTR || (error >= ERESTARTSYS &&
								error <= ERESTART_RESTARTBLOCK)),
		.raw = raw,
	};
	return 0;
}

int cpu_write_registers(pid_t tid, const struct cpu_registers *registers)
{
	return ptrace(PTRACE_SETREGS, tid, NULL, &registers->raw) < 0 ? -errno : 0;
}

int cpu_read_vector(pid_t tid, struct cpu_state *state)
{
	struct iovec area = {state->vector, sizeof(state->vector)};

	state->vector_kind = NT_X86_XSTATE;
	long rc = ptrace(PTRACE_GETREGSET, tid, (long)NT_X86_XSTATE, &area);
	if (rc < 0 && errno == ENODEV) {
		state->vector_kind = NT_PRFPREG;
		rc = ptrace(PTRACE_GETREGSET, tid, (long)NT_PRFPREG, &area);
	}
	if (rc < 0)
		return -errno;
	state->vector_bytes = area.iov_len;
	return area.iov_len < sizeof(state->vector) ? 0 : -EOVERFLOW;
}

int cpu_write_vector(pid_t tid, const struct cpu_state *state)
{
	struct iovec area = {(void *)state->vector, state->vector_bytes};

	return ptrace(PTRACE_SETREGSET, tid, (long)state->vector_kind, &area) < 0 ? -errno : 0;
}

/* "xchg %eax, REGISTER" is one byte: 0x90 plus the register's number. */
enum {
	EDX = 2,
	EBX = 3,
	EBP = 5,
	ESI = 6,
	EDI = 7
};

bool cpu_find_stubs(const uint8_t *code, size_t size_bytes, uint64_t address,
		    struct cpu_stubs *stubs)
{
	const uint8_t *found = memmem(code, size_bytes, sigreturn_code, sizeof(sigreturn_code));
	if (!found)
		return false;
	stubs->sigreturn = address + (found - code);

	/* With "ret" after it that makes two bytes, which a megabyte of code has many times over.
	 */
	static const uint8_t registers[] = {EDX, EBX, EBP, ESI, EDI};
	for (size_t i = 0; i < ARRAY_SIZE(registers); i++) {
		found = memmem(code, size_bytes, (uint8_t[]){0x90 + registers[i], 0xc3}, 2);
		if (found) {
			stubs->keep_result = address + (found - code);
			stubs->result_register = registers[i];
			return true;
		}
	}
	return false;
}

uint64_t cpu_find_errno_slot(const uint8_t code[16], uint64_t address)
{
	static const uint8_t endbr64[] = {0xf3, 0x0f, 0x1e, 0xfa};
	static const uint8_t load[] = {0x48, 0x8b, 0x05}; /* mov DISTANCE(%rip), %rax */
	size_t at = memcmp(code, endbr64, sizeof(endbr64)) ? 0 : sizeof(endbr64);
	if (memcmp(code + at, load, sizeof(load)) != 0)
		return 0;

	int32_t distance;
	memcpy(&distance, code + at + sizeof(load), sizeof(distance));
	return address + at + sizeof(load) + sizeof(distance) + distance;
}

uint64_t cpu_free_stack(const struct cpu_registers *registers)
{
	return registers->sp - RED_ZONE_BYTES;
}

/*
 * Turns ptrace's form of the vector state into a signal frame's, and returns its size. It covers
 * only the features in use: given more than this thread may have (AMX), the kernel drops AVX too.
 */
static size_t frame_vector(const struct cpu_state *state, uint8_t *area)
{
	memcpy(area, state->vector, state->vector_bytes);
	memset(area + XSAVE_SOFTWARE_AT, 0, sizeof(struct _fpx_sw_bytes));
	if (state->vector_kind != NT_X86_XSTATE)
		return state->vector_bytes;

	uint64_t features;
	memcpy(&features, area + XSAVE_FEATURES_AT, sizeof(features));
	uint32_t size = XSAVE_MINIMUM_BYTES;
	for (unsigned int feature = 2; feature < 63; feature++) {
		unsigned int bytes = 0, offset = 0, unused_c, unused_d;
		if (features >> feature & 1)
			__cpuid_count(0xd, feature, bytes, offset, unused_c, unused_d);
		size = MAX(size, offset + bytes);
	}
	size = MIN(size, state->vector_bytes);

	struct _fpx_sw_bytes software = {
		.magic1 = FP_XSTATE_MAGIC1,
		.extended_size = size + FP_XSTATE_MAGIC2_SIZE,
		.xstate_bv = features | 3,
		.xstate_size = size,
	};
	memcpy(area + XSAVE_SOFTWARE_AT, &software, sizeof(software));
	memcpy(area + size, &(uint32_t){FP_XSTATE_MAGIC2}, FP_XSTATE_MAGIC2_SIZE);
	return software.extended_size;
}

static struct signal_frame make_frame(const struct user_regs_struct *r, uint64_t sigreturn,
				      uint64_t mask)
{
	return (struct signal_frame){
		.return_address = sigreturn,
		/* Invalid, which the kernel passes over, leaving the alternate stack as it is. */
		.alternate_stack.ss_flags = SS_ONSTACK | SS_DISABLE,
		.context = {r->r8,  r->r9,  r->r10, r->r11,    r->r12,	    r->r13,	    r->r14,
			    r->r15, r->rdi, r->rsi, r->rbp,    r->rbx,	    r->rdx,	    r->rax,
			    r->rcx, r->rsp, r->rip, r->eflags, .cs = r->cs, .__pad0 = r->ss},
		.mask = mask,
	};
}

/* sigreturn makes the kernel forget a timed wait's progress, so those end as if by a signal. */
static struct user_regs_struct after_restart(const struct cpu_registers *registers)
{
	struct user_regs_struct raw = registers->raw;
	long error = -(long)raw.rax;

	if (registers->interrupted && (error == ERESTARTSYS || error == ERESTARTNOINTR)) {
		raw.rax = raw.orig_rax;
		raw.rip -= 2;
	} else if (registers->interrupted) {
		raw.rax = -EINTR;
	}
	return raw;
}

/*
 * From the lowest address up: the address of keep_result; for each kept variable, a frame that
 * calls wmemcpy() on it and returns into the next; the frame of the thread itself; the values of
 * the variables; and the vector state.
 */
void cpu_build_rescue(const struct cpu_state *state, const struct cpu_stubs *stubs,
		      const struct cpu_kept *kept, size_t kept_count, uint64_t top,
		      struct cpu_rescue *ret_rescue)
{
	uint8_t vector[CPU_VECTOR_LIMIT_BYTES + FP_XSTATE_MAGIC2_SIZE];
	size_t vector_bytes = frame_vector(state, vector);
	uint64_t vector_at = (top - vector_bytes) & -XSAVE_ALIGNMENT;
	uint64_t values_at = vector_at - CPU_KEPT_LIMIT * sizeof(uint64_t);
	uint64_t frame_at = (values_at - (kept_count + 1) * FRAME_BYTES) & -16;
	uint64_t start = frame_at - sizeof(uint64_t);
	uint8_t *bytes = memset(ret_rescue->bytes, 0, top - start);

	memcpy(bytes, &stubs->keep_result, sizeof(uint64_t));
	for (size_t i = 0; i < kept_count; i++, frame_at += FRAME_BYTES) {
		/* The copy's stack starts in the frame that has just been used up. */
		uint64_t value_at = values_at + i * sizeof(uint64_t);
		struct user_regs_struct copy = state->registers.raw;
		copy.rip = stubs->copy_words;
		copy.rsp = frame_at + FRAME_BYTES - sizeof(uint64_t);
		copy.rdi = kept[i].address;
		copy.rsi = value_at;
		copy.rdx = kept[i].size_bytes / sizeof(wchar_t);
		copy.eflags &= ~FLAG_DIRECTION;

		struct signal_frame frame = make_frame(&copy, stubs->sigreturn, UINT64_MAX);
		memcpy(bytes + (frame_at - start), &frame, sizeof(frame));
		memcpy(bytes + (copy.rsp - start), &stubs->keep_result, sizeof(uint64_t));
		memcpy(bytes + (value_at - start), &kept[i].value, sizeof(uint64_t));
	}

	struct user_regs_struct raw = after_restart(&state->registers);
	struct signal_frame frame = make_frame(&raw, stubs->sigreturn, state->signal_mask);
	frame.context.__fpstate_word = vector_at;
	memcpy(bytes + (frame_at - start), &frame, sizeof(frame));
	memcpy(bytes + (vector_at - start), vector, vector_bytes);
	ret_rescue->address = start;
	ret_rescue->size_bytes = top - start;
}

_Static_assert(FRAME_BYTES - sizeof(struct signal_frame) >= sizeof(uint64_t),
	       "a return address fits between two frames");

/*
 * If the stop is at the entry of a system call, getpid() runs in its place. The usual way to skip
 * one, number -1, is something that a seccomp filter may kill for.
 */
static void aim(struct cpu_registers *registers, uint64_t pc, uint64_t sp)
{
	registers->raw.orig_rax = SYS_getpid;
	registers->raw.rax = 0;
	registers->raw.rip = pc;
	registers->raw.rsp = sp;
	registers->raw.eflags &= ~FLAG_DIRECTION;
}

void cpu_aim_at_call(struct cpu_registers *registers, const struct cpu_rescue *rescue,
		     uint64_t function, uint64_t first, uint64_t second)
{
	aim(registers, function, rescue->address);
	registers->raw.rdi = first;
	registers->raw.rsi = second;
}

static uint64_t sp_at_sigreturn(const struct cpu_rescue *rescue)
{
	return rescue->address + 2 * sizeof(uint64_t);
}

void cpu_aim_at_rescue(struct cpu_registers *registers, const struct cpu_stubs *stubs,
		       const struct cpu_rescue *rescue)
{
	aim(registers, stubs->sigreturn, sp_at_sigreturn(rescue));
}

bool cpu_call_returned(const struct cpu_registers *registers, const struct cpu_stubs *stubs,
		       const struct cpu_rescue *rescue, int *ret_value)
{
	if (registers->call != SYS_rt_sigreturn || registers->sp != sp_at_sigreturn(rescue))
		return false;

	const struct user_regs_struct *r = &registers->raw;
	const uint64_t values[] = {
		[EDX] = r->rdx, [EBX] = r->rbx, [EBP] = r->rbp, [ESI] = r->rsi, [EDI] = r->rdi};
	*ret_value = (int)values[stubs->result_register];
	return true;
}

bool cpu_is_signal_frame(const uint64_t *words, size_t count, const struct cpu_stubs *stubs,
			 uint64_t *ret_mask)
{
	struct signal_frame frame;
	if (count * sizeof(*words) < sizeof(frame) || words[0] != stubs->sigreturn)
		return false;

	memcpy(&frame, words, sizeof(frame));
	*ret_mask = frame.mask;
	return !frame.link && frame.context.cs == USER_CODE_SEGMENT;
}

bool cpu_has_shadow_stack(const char *status)
{
	const char *features = procfs_field(status, "x86_Thread_features");

	return memmem(features, strcspn(features, "\n"), "shstk", 5);
}
