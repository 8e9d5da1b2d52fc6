/* SPDX-License-Identifier: Apache-2.0 */
#include <criterion/criterion.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>

#include "daemon/sampler/probes.h"
#include "daemon/sampler/unwind.h"
#include "daemon/sampler/waits.h"

static const struct python_interpreter python = {.gil = 0x5000, .layout.gil_bytes = 200};

Test(sampler, a_futex_is_the_gil_only_inside_its_struct)
{
	cr_assert_eq(wait_reason(&python, SYS_futex, 0x5000 + 199, 0), HOST_GIL);
	cr_assert_eq(wait_reason(&python, SYS_futex, 0x5000 + 200, 0), HOST_LOCK);
	cr_assert_eq(wait_reason(&python, SYS_futex, 0x5000 - 1, 0), HOST_LOCK);
}

Test(sampler, selecting_on_nothing_is_sleep)
{
	cr_assert_eq(wait_reason(&python, SYS_pselect6, 0, 0), HOST_SLEEP);
	cr_assert_eq(wait_reason(&python, SYS_pselect6, 4, 0), HOST_IO);
	cr_assert_eq(wait_reason(&python, -1, 0, 0), HOST_OFF_CPU);
}

Test(sampler, a_restarted_wait_keeps_its_reason)
{
	cr_assert_eq(wait_reason(&python, SYS_restart_syscall, CLOCK_MONOTONIC, 0), HOST_SLEEP);
	cr_assert_eq(wait_reason(&python, SYS_restart_syscall, 0x5010, FUTEX_WAIT_BITSET_PRIVATE),
		     HOST_GIL);
	cr_assert_eq(wait_reason(&python, SYS_restart_syscall, 0x9000, 2), HOST_OFF_CPU);
}

Test(sampler, return_probes_are_unsafe_under_seccomp_only_before_the_fix)
{
	const char *unsafe[] = {"6.11.0-21-generic", "6.12.13", "6.13.2-arch1", "6.13"};
	const char *safe[] = {"5.11.0", "6.1.0-50-amd64", "6.12.14", "6.13.3",
			      "6.14.0", "7.11",		  ""};

	for (size_t n = 0; n < ARRAY_SIZE(unsafe); n++)
		cr_assert(probes_trip_seccomp(unsafe[n]), "%s", unsafe[n]);
	for (size_t n = 0; n < ARRAY_SIZE(safe); n++)
		cr_assert_not(probes_trip_seccomp(safe[n]), "%s", safe[n]);
}

Test(sampler, unwinding_a_random_stack_stays_inside_the_copy)
{
	AUTO(target_free) struct target *target = NULL;
	AUTO_FREE struct native_stack *stack = xcalloc(1, sizeof(*stack));
	struct native_frames frames;
	unsigned int seed = 1;
	size_t most_frames = 0;

	cr_assert_eq(target_open(getpid(), &target, NULL), 0);

	struct unwinder *unwinder = unwinder_new(target);

	stack->start = stack->sp = 0x10000;
	stack->size_bytes = 4096;
	for (int round = 0; round < 50; round++) {
		for (size_t n = 0; n < stack->size_bytes / 8; n++)
			stack->words[n] = n % 4 ? (uintptr_t)unwind + rand_r(&seed) % 4096
						: stack->start + rand_r(&seed) % 1024 * 8;
		stack->ip = stack->words[1];
		stack->frame_pointer = stack->words[0];
		unwind(unwinder, stack, 0, 0, &frames);
		for (size_t n = 0; n < frames.count; n++)
			cr_assert_lt(frames.items[n].entry_sp, stack->start + stack->size_bytes);
		most_frames = MAX(most_frames, frames.count);
	}
	cr_assert_gt(most_frames, 1);
	unwinder_free(unwinder);
}
