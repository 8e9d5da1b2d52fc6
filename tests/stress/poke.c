// SPDX-License-Identifier: Apache-2.0
/*
 * Gives the tests a command line for daemon/target and daemon/inject. A failure prints the error
 * and exits with its errno.
 *
 *	poke PID call NAME LIBRARY|- ENTRY ARGUMENT [TIMEOUT_MS]
 *		prints VALUE LOADED PAUSE_NS TRIES
 *	poke PID repeat NAME LIBRARY COUNT
 *		loads copies, and calls tiny_add(1) twice in each
 *	poke PID symbol IMAGE NAME | source PATH | memfd NAME | identity | threads | descendants
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

#include "daemon/base/clock.h"
#include "daemon/inject/inject.h"
#include "daemon/target/identity.h"
#include "daemon/target/image.h"
#include "daemon/target/procfs.h"
#include "daemon/target/source.h"
#include "daemon/target/tasks.h"

static struct error err;

static int call(const struct target *target, char **words)
{
	struct inject_request request = {
		.name = words[0],
		.entry = words[2],
		.argument = atol(words[3]),
		.timeout_ns = (words[4] ? atol(words[4]) : 60000) * MILLISECOND,
	};
	AUTO_FREE char *library = procfs_read(AT_FDCWD, words[1], &request.size_bytes);
	request.library = library;

	struct inject_result result;
	int rc = inject_call(target, &request, &result, &err);
	if (!rc)
		printf("%d %d %" PRId64 " %u\n", result.value, result.loaded, result.pause_ns,
		       result.tries);
	return rc;
}

static int repeat(const struct target *target, char **words)
{
	for (int round = 0; round < 2 * atoi(words[2]); round++) {
		AUTO_FREE char *name = xasprintf("%s-%d", words[0], round / 2);
		int rc = call(target, (char *[]){name, words[1], "tiny_add", "1", NULL});
		if (rc < 0)
			return rc;
		fflush(stdout);
	}
	return 0;
}

static int symbol(const struct target *target, char **words)
{
	AUTO(maps_free) struct maps *maps = NULL;
	AUTO(image_free) struct image *image = NULL;
	struct symbol found;
	int rc = maps_read(target, &maps, &err);
	if (rc < 0)
		return rc;

	const struct mapping *first = maps_find_image(maps, words[0]);
	rc = first ? image_open(target, first, &image, &err) : -ENOENT;
	rc = rc ?: image_symbol(image, words[1], &found);
	if (!rc)
		printf("%" PRIu64 " %" PRIu64 " %s\n", found.address, found.file_offset,
		       image_fd(image) < 0 ? "memory" : "file");
	return rc;
}

static int source(const struct target *target, char **words)
{
	AUTO(source_reader_free) struct source_reader *reader = NULL;
	AUTO_FREE char *text = NULL;
	size_t size = 0;
	int rc = source_reader_open(target, &reader, &err)
			 ?: source_read(reader, words[0], &text, &size);

	if (!rc)
		fwrite(text, 1, size, stdout);
	return rc;
}

static int memfd(const struct target *target, char **words)
{
	char text[64] = "";
	AUTO_CLOSE int fd = target_open_memfd(target, words[0], O_RDWR);

	if (fd >= 0 && read(fd, text, sizeof(text) - 1) > 0)
		puts(text);
	return MIN(fd, 0);
}

static int identity(const struct target *target, UNUSED char **words)
{
	struct identity found;

	identity_read(target, &found);
	printf("%d %d %s %d %s %s\n", found.pid, target_inner_pid(target), found.user, found.rank,
	       found.program, found.job);
	return 0;
}

static int threads(const struct target *target, UNUSED char **words)
{
	struct tasks tasks = {0};
	int rc = tasks_read(target, &tasks);

	vec_foreach(task, &tasks)
		printf("%d %d %s\n", task->tid, task->inner_tid, task->name);
	vec_free(&tasks);
	return rc;
}

static int descendants(const struct target *target, UNUSED char **words)
{
	struct pids pids = {0};

	pids_read_descendants(target, &pids);
	vec_foreach(pid, &pids)
		printf("%d\n", *pid);
	vec_free(&pids);
	return 0;
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		int (*run)(const struct target *target, char **words);
		int word_count;
	} verbs[] = {
		{"call", call, 4},	 {"repeat", repeat, 3},
		{"symbol", symbol, 2},	 {"source", source, 1},
		{"memfd", memfd, 1},	 {"identity", identity, 0},
		{"threads", threads, 0}, {"descendants", descendants, 0},
	};

	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++) {
		if (argc < 3 + verbs[i].word_count || strcmp(argv[2], verbs[i].name) != 0)
			continue;

		AUTO(target_free) struct target *target = NULL;
		int rc =
			target_open(atoi(argv[1]), &target, &err) ?: verbs[i].run(target, argv + 3);
		if (rc < 0)
			error_print(&err);
		return -rc;
	}
	fputs("poke: see tests/stress/poke.c for the usage\n", stderr);
	return EINVAL;
}
