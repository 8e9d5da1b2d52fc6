// SPDX-License-Identifier: Apache-2.0
#include <criterion/criterion.h>
#include <stdio.h>

#include "daemon/target/identity.h"

/* @command has '|' between its words. */
static void expect_program(const char *command, const char *expected)
{
	char words[256], program[64];
	size_t size = strlen(command) + 1;

	for (size_t i = 0; i < size; i++)
		words[i] = command[i] == '|' ? '\0' : command[i];
	identity_parse_program(words, size, program, sizeof(program));
	cr_expect_str_eq(program, expected, "%s gave %s", command, program);
}

Test(identity, the_program_is_the_script_or_module)
{
	expect_program("/usr/bin/python3|/work/train.py|--lr|1", "train.py");
	expect_program("python|-u|-X|dev|-Wignore|train.py", "train.py");
	expect_program("python3.12|-m|torch.distributed.run|train.py", "torch.distributed.run");
	expect_program("python|-umpackage|x", "package");
	expect_program("python|--check-hash-based-pycs|never|--|-odd.py", "-odd.py");
	expect_program("", "");
}

Test(identity, arguments_are_never_the_program)
{
	expect_program("python|-c|token = 'secret'|secret", "python");
	expect_program("python|-uctoken|secret", "python");
	expect_program("python|-|secret", "python");
	expect_program("python|-m", "python");
	expect_program("/opt/server|secret", "server");
	expect_program("worker --key a/secret||", "worker");
}

Test(identity, the_container_is_the_innermost_long_id)
{
	const char *id = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
	char text[256], container[16];

	snprintf(text, sizeof(text), "0::/kubepods/pod12-34/cri-containerd-%s.scope\n", id);
	identity_parse_container(text, container, sizeof(container));
	cr_expect_str_eq(container, "0123456789ab");
	identity_parse_container("0::/user.slice/user-1000.slice\n", container, sizeof(container));
	cr_expect_str_empty(container);
}

Test(identity, a_user_without_a_name_is_a_number)
{
	char name[64];
	uid_t uid = 1;

	identity_user_name(4000000123, name, sizeof(name));
	cr_expect_str_eq(name, "4000000123");
	cr_expect_eq(identity_user_id("root", &uid), 0);
	cr_expect_eq(uid, 0);
}
