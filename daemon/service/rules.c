// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/rules.h"

#include <errno.h>
#include <fnmatch.h>

#include "daemon/base/text.h"

struct condition {
	char *variable; /* the one to match, or NULL for the text at @offset in the identity */
	size_t offset;
	char *pattern;
	bool ends_rule;
};

static int parse_condition(const char *word, struct condition *ret_condition)
{
	static const struct {
		const char *prefix;
		size_t offset;
	} fields[] = {{"user=", offsetof(struct identity, user)},
		      {"program=", offsetof(struct identity, program)},
		      {"job=", offsetof(struct identity, job)},
		      {"container=", offsetof(struct identity, container)}};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		if (text_starts_with(word, fields[i].prefix)) {
			*ret_condition = (struct condition){
				.offset = fields[i].offset,
				.pattern = xstrdup(word + strlen(fields[i].prefix))};
			return 0;
		}
	}
	if (!text_starts_with(word, "env="))
		return -EINVAL;

	const char *name = word + strlen("env="), *equals = strchr(name, '=');
	if (!equals || equals == name)
		return -EINVAL;
	*ret_condition =
		(struct condition){.variable = xasprintf("%.*s", (int)(equals - name), name),
				   .pattern = xstrdup(equals + 1)};
	return 0;
}

int rules_add(struct rules *rules, const char *text)
{
	AUTO_FREE char *words = xstrdup(text);
	size_t before = rules->conditions.count;
	char *rest = NULL;

	for (char *word = strtok_r(words, " \t", &rest); word;
	     word = strtok_r(NULL, " \t", &rest)) {
		struct condition condition;

		if (parse_condition(word, &condition) < 0)
			return -EINVAL;
		vec_push(&rules->conditions, condition);
	}
	if (rules->conditions.count == before)
		return -EINVAL;
	vec_last(&rules->conditions)->ends_rule = true;
	return 0;
}

void rules_free(struct rules *rules)
{
	vec_foreach(condition, &rules->conditions) {
		free(condition->variable);
		free(condition->pattern);
	}
	vec_free(&rules->conditions);
}

static bool holds(const struct condition *condition, const struct target *target,
		  const struct identity *identity)
{
	if (!condition->variable)
		return !fnmatch(condition->pattern, (const char *)identity + condition->offset, 0);

	AUTO_FREE char *value = identity_getenv(target, condition->variable);
	return value && !fnmatch(condition->pattern, value, 0);
}

bool rules_match(const struct rules *rules, const struct target *target,
		 const struct identity *identity)
{
	bool all_hold = true;

	vec_foreach(condition, &rules->conditions) {
		all_hold = all_hold && holds(condition, target, identity);
		if (condition->ends_rule && all_hold)
			return true;
		all_hold |= condition->ends_rule;
	}
	return false;
}
