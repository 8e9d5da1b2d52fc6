/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/link/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <zlib.h>

#include "daemon/agent/protocol.h"
#include "daemon/base/text.h"
#include "daemon/base/vec.h"
#include "daemon/link/embedded.h"

#define LIBRARY_PREFIX "/gpusampd-agent-"

struct launch {
	VEC(char *) environment;
	char *marker; /* the file that is locked while recording */
	int marker_fd;
};

/* Whether nobody else can put another folder in the place of one below @path. */
static bool is_trustworthy(const char *path)
{
	AUTO_FREE char *walk = xstrdup(path);

	for (char *slash = walk + strlen(walk); slash; slash = strrchr(walk, '/')) {
		struct stat status;

		*slash = '\0';
		if (stat(walk[0] ? walk : "/", &status) < 0)
			return false;
		/* In a user namespace, the real root's folders belong to the overflow user. */
		if (status.st_uid != geteuid() && status.st_uid != 0 && status.st_uid != 65534)
			return false;
		if (status.st_mode & (S_IWGRP | S_IWOTH) && !(status.st_mode & S_ISVTX))
			return false;
	}
	return true;
}

/* The loader splits LD_PRELOAD at spaces and colons, and expands what follows a dollar. */
static char *private_folder_in(const char *parent)
{
	AUTO_FREE char *real = parent && parent[0] == '/' ? realpath(parent, NULL) : NULL;

	if (!real || strpbrk(real, " :$") || !is_trustworthy(real))
		return NULL;

	AUTO_FREE char *folder = xasprintf("%s/gpusampd-%u", real, geteuid());
	struct statvfs system;
	struct stat status;

	mkdir(folder, 0700);
	if (lstat(folder, &status) < 0 || !S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
	    status.st_mode & 077 || statvfs(folder, &system) < 0 || system.f_flag & ST_NOEXEC)
		return NULL;
	return MOVE(folder);
}

static bool holds_the_agent(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	AUTO_FREE char *bytes = xcalloc(AGENT_IMAGE_BYTES + 1, 1);

	return fd >= 0 && read(fd, bytes, AGENT_IMAGE_BYTES + 1) == (ssize_t)AGENT_IMAGE_BYTES &&
	       memcmp(bytes, agent_image, AGENT_IMAGE_BYTES) == 0;
}

/* A file that jobs may have mapped is never written again: they would get SIGBUS. */
static char *install_in(const char *folder)
{
	AUTO_FREE char *path = xasprintf("%s" LIBRARY_PREFIX "%08lx.so", folder,
					 crc32(0, agent_image, AGENT_IMAGE_BYTES));

	if (holds_the_agent(path))
		return MOVE(path);

	AUTO_FREE char *draft = xasprintf("%s/draft-XXXXXX", folder);
	AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);

	if (fd < 0)
		return NULL;
	if (write(fd, agent_image, AGENT_IMAGE_BYTES) == (ssize_t)AGENT_IMAGE_BYTES &&
	    fchmod(fd, 0500) == 0 && rename(draft, path) == 0)
		return MOVE(path);
	unlink(draft);
	return NULL;
}

/* Not XDG_RUNTIME_DIR, which goes at logout while the job runs on and starts more programs. */
static char *install(void)
{
	const char *home = getenv("HOME");
	AUTO_FREE char *cache = home ? xasprintf("%s/.cache", home) : NULL;
	const char *parents[] = {
		getenv("XDG_CACHE_HOME"), cache, getenv("TMPDIR"), "/var/tmp", "/tmp", "/dev/shm"};

	for (size_t i = 0; i < ARRAY_SIZE(parents); i++) {
		AUTO_FREE char *folder = private_folder_in(parents[i]);
		char *path = folder ? install_in(folder) : NULL;

		if (path)
			return path;
	}
	return NULL;
}

/* Without the marker a recording only begins a little later. */
static void mark_recording(struct launch *launch, const char *library)
{
	int folder_length = (int)(strrchr(library, '/') - library);

	launch->marker = xasprintf("%.*s/recording-XXXXXX", folder_length, library);
	launch->marker_fd = mkostemp(launch->marker, O_CLOEXEC);
	if (launch->marker_fd >= 0)
		flock(launch->marker_fd, LOCK_EX | LOCK_NB);
}

static void set_variable(struct launch *launch, const char *name, const char *value)
{
	AUTO_FREE char *prefix = xasprintf("%s=", name);
	char *entry = xasprintf("%s%s", prefix, value);

	vec_foreach(existing, &launch->environment) {
		if (text_starts_with(*existing, prefix)) {
			free(*existing);
			*existing = entry;
			return;
		}
	}
	vec_push(&launch->environment, entry);
}

/* Under another `gpusampd run` the agent is there already, and one is all that a process needs. */
static void add_agent(struct launch *launch, const char *library)
{
	const char *preload = getenv("LD_PRELOAD") ?: "";
	const char *injection = getenv("CUDA_INJECTION64_PATH") ?: "";

	if (!strstr(preload, LIBRARY_PREFIX)) {
		/* Last, because sanitisers and allocators insist on being first. */
		AUTO_FREE char *both = xasprintf("%s%s%s", preload, preload[0] ? ":" : "", library);

		set_variable(launch, "LD_PRELOAD", both);
	}
	if (!injection[0])
		set_variable(launch, "CUDA_INJECTION64_PATH", library);
	set_variable(launch, AGENT_RECORD_VARIABLE, launch->marker_fd >= 0 ? launch->marker : "");
}

int launch_prepare(bool record, struct launch **ret_launch, struct error *err)
{
	AUTO_FREE char *library = install();

	if (!library) {
		error_say(err, -EACCES,
			  "there is no private folder to keep the agent's library in");
		return error_hint(
			err, -EACCES,
			"set TMPDIR to a folder of your own that has room, allows programs "
			"to run, and has no space in its name");
	}

	struct launch *launch = xcalloc(1, sizeof(*launch));

	launch->marker_fd = -1;
	if (record)
		mark_recording(launch, library);
	for (char **entry = environ; *entry; entry++)
		vec_push(&launch->environment, xstrdup(*entry));
	add_agent(launch, library);
	vec_push(&launch->environment, NULL);
	*ret_launch = launch;
	return 0;
}

char *const *launch_environment(const struct launch *launch)
{
	return launch->environment.items;
}

void launch_free(struct launch *launch)
{
	if (!launch)
		return;
	if (launch->marker_fd >= 0) {
		unlink(launch->marker);
		close(launch->marker_fd);
	}
	vec_foreach(entry, &launch->environment)
		free(*entry);
	vec_free(&launch->environment);
	free(launch->marker);
	free(launch);
}
