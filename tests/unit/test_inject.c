// SPDX-License-Identifier: Apache-2.0
/* The injector's judgements that need no process. tests/e2e/test_inject.py has the rest. */
#include <criterion/criterion.h>
#include <linux/seccomp.h>

#include "daemon/inject/cpu.h"
#include "daemon/inject/seccomp.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)
#define RETURN(verdict) BPF_STMT(BPF_RET | BPF_K, verdict)

Test(inject, a_filter_is_judged_for_any_arguments)
{
	const struct sock_filter filter[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, cpu_audit_arch, 1, 0),
		RETURN(SECCOMP_RET_KILL_THREAD),
		LOAD(nr),
		SKIP_UNLESS(BPF_JGE, 100, 1),
		RETURN(SECCOMP_RET_ERRNO | 1),
		SKIP_UNLESS(BPF_JEQ, 9, 3),
		LOAD(args[2]),
		SKIP_UNLESS(BPF_JSET, 4, 1),
		RETURN(SECCOMP_RET_TRAP),
		RETURN(SECCOMP_RET_ALLOW),
	};

	cr_expect_not(seccomp_may_kill(filter, ARRAY_SIZE(filter), 8));
	cr_expect_not(seccomp_may_kill(filter, ARRAY_SIZE(filter), 100));
	cr_expect(seccomp_may_kill(filter, ARRAY_SIZE(filter), 9));
}

Test(inject, a_filter_that_cannot_be_followed_counts_as_fatal)
{
	const struct sock_filter computed[] = {LOAD(args[0]), BPF_STMT(BPF_RET | BPF_A, 0)};
	const struct sock_filter endless[] = {BPF_STMT(BPF_JMP | BPF_JA, 7)};

	cr_expect(seccomp_may_kill(computed, ARRAY_SIZE(computed), 0));
	cr_expect(seccomp_may_kill(endless, ARRAY_SIZE(endless), 0));
}

Test(inject, a_shadow_stack_shows_in_the_status)
{
	cr_expect(cpu_has_shadow_stack("Name:\tx\nx86_Thread_features:\tshstk wrss \n"));
	cr_expect_not(cpu_has_shadow_stack(
		"Name:\tshstk\nx86_Thread_features:\t\nx86_Thread_features_locked:\tshstk\n"));
	cr_expect_not(cpu_has_shadow_stack("Name:\tx\n"));
}
