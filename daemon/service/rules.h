/* SPDX-License-Identifier: Apache-2.0 */
/* The include and exclude rules that choose which processes the service records. */
#pragma once

#include "daemon/base/vec.h"
#include "daemon/target/identity.h"

#define RULES_SYNTAX "conditions such as user=U, program=P, job=J, container=C or env=NAME=VALUE"

/* A zeroed one is empty. */
struct rules {
	VEC(struct condition) conditions;
};

/* Adds a rule such as "user=alice program=train*.py". Returns 0 or -EINVAL. */
int rules_add(struct rules *rules, const char *text);
void rules_free(struct rules *rules);

/* Whether all the conditions of some rule hold. */
bool rules_match(const struct rules *rules, const struct target *target,
		 const struct identity *identity);
