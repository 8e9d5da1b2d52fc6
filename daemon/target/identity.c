// SPDX-License-Identifier: Apache-2.0
#include "daemon/target/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>

#include "daemon/base/text.h"
#include "daemon/target/procfs.h"

#define CONTAINER_ID_DIGITS 64
#define CONTAINER_SHORT_DIGITS 12

/* Texts that each end in a NUL, with one more NUL after them all. */
struct words {
	const char *at, *end;
};

static const char *next_word(struct words *words)
{
	if (words->at >= words->end)
		return NULL;

	const char *word = words->at;
	words->at += strlen(word) + 1;
	return word;
}

static const char *find_variable(struct words environment, const char *name)
{
	size_t length = strlen(name);

	for (const char *word; (word = next_word(&environment));)
		if (!strncmp(word, name, length) && word[length] == '=')
			return word + length + 1;
	return NULL;
}

char *identity_getenv(const struct target *target, const char *name)
{
	size_t size = 0;
	AUTO_FREE char *text = target_read_proc(target, "environ", &size);
	const char *value = text ? find_variable((struct words){text, text + size}, name) : NULL;

	return value ? xstrdup(value) : NULL;
}

static int32_t find_rank(struct words environment)
{
	/* Innermost launcher first: under srun, all of one torchrun's workers share SLURM_PROCID.
	 */
	static const char *const names[] = {"RANK",	"OMPI_COMM_WORLD_RANK", "PMIX_RANK",
					    "PMI_RANK", "MV2_COMM_WORLD_RANK",	"SLURM_PROCID"};

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		const char *value = find_variable(environment, names[i]);
		size_t digits = value ? strspn(value, "0123456789") : 0;
		if (digits && digits <= 9 && !value[digits])
			return atoi(value);
	}
	return -1;
}

static const char *last_part(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash && slash[1] ? slash + 1 : path;
}

/* The script or module among the arguments of CPython, or NULL for -c and standard input. */
static const char *find_script(struct words arguments)
{
	for (const char *word; (word = next_word(&arguments));) {
		if (word[0] != '-')
			return word;
		if (!word[1])
			return NULL;
		if (!strcmp(word, "--"))
			return next_word(&arguments);
		if (!strcmp(word, "--check-hash-based-pycs"))
			next_word(&arguments);
		if (word[1] == '-')
			continue;

		/* Letters can be joined, as in -um; the first that takes a value ends them. */
		const char *letter = strpbrk(word, "cmWX");
		if (!letter)
			continue;
		const char *value = letter[1] ? letter + 1 : next_word(&arguments);
		if (*letter == 'c')
			return NULL;
		if (*letter == 'm')
			return value;
	}
	return NULL;
}

void identity_parse_program(const char *words, size_t size_bytes, char *program, size_t room_bytes)
{
	AUTO_FREE char *copy = memcpy(xcalloc(size_bytes + 1, 1), words, size_bytes);
	struct words arguments = {copy, copy + size_bytes};
	next_word(&arguments);

	/* A process that has set its title has its arguments in the first word. */
	bool titled = arguments.at >= arguments.end || !*arguments.at;
	if (titled)
		copy[strcspn(copy, " ")] = '\0';

	const char *name = last_part(copy);
	const char *script = text_starts_with(name, "python") ? find_script(arguments) : NULL;
	snprintf(program, room_bytes, "%s", script && *script ? last_part(script) : name);
}

void identity_parse_container(const char *cgroups, char *container, size_t room_bytes)
{
	/* Docker, containerd, CRI-O and Podman all name the cgroup by the id. The last is
	 * innermost. */
	container[0] = '\0';
	for (const char *at = cgroups; *at;) {
		size_t digits = strspn(at, "0123456789abcdef");
		if (digits == CONTAINER_ID_DIGITS)
			snprintf(container, room_bytes, "%.*s", CONTAINER_SHORT_DIGITS, at);
		at += MAX(digits, 1);
	}
}

/* Finds the user with @name or, if that is NULL, with *@uid, and gives both. */
static char *find_user(const char *name, uid_t *uid)
{
	FILE *file = fopen("/etc/passwd", "re");
	if (!file)
		return NULL;

	struct passwd user, *next;
	char line[4096], *found = NULL;
	while (!found && !fgetpwent_r(file, &user, line, sizeof(line), &next)) {
		if (name ? !strcmp(user.pw_name, name) : user.pw_uid == *uid) {
			found = xstrdup(user.pw_name);
			*uid = user.pw_uid;
		}
	}
	fclose(file);
	return found;
}

void identity_user_name(uid_t uid, char *name, size_t room_bytes)
{
	AUTO_FREE char *found = find_user(NULL, &uid);

	if (found)
		snprintf(name, room_bytes, "%s", found);
	else
		snprintf(name, room_bytes, "%u", uid);
}

int identity_user_id(const char *name, uid_t *ret_uid)
{
	AUTO_FREE char *found = find_user(name, ret_uid);

	return found ? 0 : -ENOENT;
}

static void read_environment(const struct target *target, struct identity *identity)
{
	size_t size = 0;
	AUTO_FREE char *text = target_read_proc(target, "environ", &size);
	if (!text)
		return;

	struct words environment = {text, text + size};
	const char *job = find_variable(environment, "SLURM_JOB_ID")
				  ?: find_variable(environment, "SLURM_JOBID");
	snprintf(identity->job, sizeof(identity->job), "%s", job ?: "");
	identity->rank = find_rank(environment);
}

void identity_read(const struct target *target, struct identity *ret_identity)
{
	struct identity identity = {
		.pid = target_pid(target), .rank = -1, .uid = target_uid(target)};

	gethostname(identity.hostname, sizeof(identity.hostname) - 1);
	identity_user_name(identity.uid, identity.user, sizeof(identity.user));
	read_environment(target, &identity);

	size_t size = 0;
	AUTO_FREE char *words = target_read_proc(target, "cmdline", &size);
	if (words)
		identity_parse_program(words, size, identity.program, sizeof(identity.program));

	AUTO_FREE char *cgroups = target_read_proc(target, "cgroup", NULL);
	if (cgroups)
		identity_parse_container(cgroups, identity.container, sizeof(identity.container));
	*ret_identity = identity;
}

struct process identity_to_process(const struct identity *identity, struct catalog *catalog)
{
	return (struct process){
		.pid = identity->pid,
		.rank = identity->rank,
		.uid = identity->uid,
		.hostname = catalog_string(catalog, identity->hostname),
		.program = catalog_string(catalog, identity->program),
		.user = catalog_string(catalog, identity->user),
		.job = catalog_string(catalog, identity->job),
		.container = catalog_string(catalog, identity->container),
	};
}
