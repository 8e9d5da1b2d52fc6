// SPDX-License-Identifier: Apache-2.0
#include "daemon/inject/library.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "daemon/base/clock.h"
#include "daemon/base/text.h"

#define MEMFD_PREFIX "/memfd:"

const struct mapping *library_find(const struct maps *maps, const char *name)
{
	for (const struct mapping *image = NULL; (image = maps_next_image(maps, image));)
		if (text_starts_with(image->path, MEMFD_PREFIX) &&
		    !strcmp(image->path + strlen(MEMFD_PREFIX), name))
			return image;
	return NULL;
}

/* Sealed, because a change to the file of a mapped library would crash the job. */
static int fill(const struct target *target, int job_fd, const struct inject_request *request)
{
	AUTO_CLOSE int fd = target_open_fd(target, job_fd, O_RDWR);
	if (fd < 0)
		return fd;
	/* The number came from the job, and only a new memfd has no seals and takes them. */
	if (fcntl(fd, F_GET_SEALS) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0 ||
	    lseek(fd, 0, SEEK_END) != 0)
		return -EBADF;

	ssize_t written = write(fd, request->library, request->size_bytes);
	if (written != (ssize_t)request->size_bytes)
		return written < 0 ? -errno : -ENOSPC;
	return fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_WRITE) < 0 ? -errno : 0;
}

/*
 * glibc knows a library by the text of its path for ever, and descriptors are reused: a plain
 * /proc/self/fd/N could give us an older library, or give ours to the job's own next dlopen().
 * So the path spells the time in steps that lead nowhere.
 */
static void unique_path(int job_fd, char path[BORROW_TEXT_LIMIT])
{
	char *end = stpcpy(path, "/proc/self/fd/");

	for (int64_t bits = monotonic_ns() / MICROSECOND; bits; bits >>= 1)
		end = stpcpy(end, bits & 1 ? "./" : "/");
	snprintf(end, path + BORROW_TEXT_LIMIT - end, "%d", job_fd);
}

/* A call yields only the low half of a pointer. The message is where that half leads to text. */
static bool read_message(const struct scene *scene, uint32_t low_half, char *text,
			 size_t room_bytes)
{
	AUTO(maps_free) struct maps *maps = NULL;
	if (maps_read(scene->target, &maps, NULL) < 0)
		return false;

	vec_foreach(mapping, &maps->mappings) {
		uint64_t address = mapping->start + (uint32_t)(low_half - mapping->start);
		if (!mapping->writable || mapping->inode || address >= mapping->end)
			continue;
		ssize_t got = pread(scene->memory_fd, text, room_bytes - 1, address);
		text[MAX(got, 0)] = '\0';
		if (isprint((unsigned char)text[0]) && strstr(text, ": "))
			return true;
	}
	return false;
}

static int explain_rejection(struct borrow *borrow, const char *path, struct error *err)
{
	const struct scene *scene = borrow->scene;
	char text[512];
	int low_half = 0;
	if (scene->glibc.dlerror) {
		int rc = borrow_call(borrow, (struct borrow_call){.function = scene->glibc.dlerror},
				     &low_half);
		if (rc < 0)
			return rc;
	}

	const char *reason = "no reason given";
	if (low_half && read_message(scene, low_half, text, sizeof(text)))
		reason = text_starts_with(text, path)
				 ? text + strlen(path) + strspn(text + strlen(path), ": ")
				 : text;
	error_say(err, 0, "the loader of process %d rejected the library: %s",
		  target_pid(scene->target), reason);
	return error_hint(
		err, -ENOEXEC,
		"the job needs /proc mounted and the right to map a memfd as code; otherwise use 'gpusampd run' or --no-inject");
}

static int open_library(struct borrow *borrow, int job_fd, const struct inject_request *request,
			struct error *err)
{
	const struct scene *scene = borrow->scene;
	int rc = fill(scene->target, job_fd, request);
	if (rc < 0)
		return error_set(err, rc, "cannot hand the library to process %d",
				 target_pid(scene->target));

	char path[BORROW_TEXT_LIMIT];
	unique_path(job_fd, path);
	struct borrow_call call = {scene->glibc.dlopen, borrow_text(borrow, path),
				   RTLD_NOW | RTLD_NODELETE, .alone = true};
	int handle = 0;
	rc = call.first ? borrow_call(borrow, call, &handle) : -ESRCH;
	return rc < 0 || handle ? rc : explain_rejection(borrow, path, err);
}

int library_load(struct borrow *borrow, const struct inject_request *request, struct error *err)
{
	/* An injector that was killed may have left a dlopen() running, which has ended by now. */
	const struct scene *scene = borrow->scene;
	if (inject_is_loaded(scene->target, request->name))
		return 0;

	struct borrow_call create = {.function = scene->glibc.memfd_create,
				     .first = borrow_text(borrow, request->name),
				     .second = MFD_CLOEXEC | MFD_ALLOW_SEALING};
	int job_fd = -1;
	int rc = create.first ? borrow_call(borrow, create, &job_fd) : -EINVAL;
	if (rc < 0)
		return rc;
	if (job_fd < 0) {
		error_set(err, -borrow_errno(borrow), "process %d cannot create a memfd",
			  target_pid(scene->target));
		return error_hint(err, -ENOTSUP,
				  "start the job with 'gpusampd run', or use --no-inject");
	}

	rc = open_library(borrow, job_fd, request, err);
	if (rc == -ETIMEDOUT || rc == -ESRCH)
		return rc;

	int unused;
	struct borrow_call finish = {.function = scene->glibc.close, .first = job_fd};
	return borrow_call(borrow, finish, &unused) ?: rc ?: 1;
}
