// SPDX-License-Identifier: Apache-2.0
#include "daemon/inject/glibc.h"

#include <ctype.h>
#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>

#include "daemon/base/text.h"

#define CODE_LIMIT_BYTES (16 << 20)
#define LOADER_LIMIT_BYTES 16384
#define LOCK_DEPTH_LIMIT 1000

/* Before 2.34 the files carry the version: "libc-2.28.so" for "libc.so.6". */
static bool is_named(const struct mapping *mapping, const char *stem)
{
	const char *name = mapping_name(mapping);
	if (!text_starts_with(name, stem))
		return false;

	name += strlen(stem);
	return text_starts_with(name, ".so") || (name[0] == '-' && isdigit((unsigned char)name[1]));
}

static bool is_loader(const struct mapping *mapping)
{
	return is_named(mapping, "ld") || text_starts_with(mapping_name(mapping), "ld-linux");
}

enum code_owner glibc_code_owner(const struct glibc *glibc, const struct mapping *mapping)
{
	const char *name = mapping_name(mapping);

	if (is_named(mapping, "libc") || is_named(mapping, "libdl") ||
	    is_named(mapping, "libpthread") || is_loader(mapping))
		return CODE_GLIBC;
	if (strstr(name, "malloc") || strstr(name, "san.so") ||
	    (glibc->allocating_program && mapping_same_file(mapping, glibc->allocating_program)))
		return CODE_ALLOCATOR;
	return strcmp(name, "[vdso]") ? CODE_OTHER : CODE_VDSO;
}

struct parts {
	const struct mapping *libc, *libdl, *loader, *program;
	bool musl, second_libc;
};

/* What the kernel told the program as it started. All zero in the middle of an exec. */
struct beginning {
	uint64_t entry, loader;
};

static struct beginning read_beginning(const struct target *target)
{
	struct beginning found = {0};
	size_t size = 0;
	AUTO_FREE uint64_t *pairs = (void *)target_read_proc(target, "auxv", &size);

	for (size_t i = 0; pairs && i + 1 < size / sizeof(*pairs); i += 2) {
		if (pairs[i] == AT_ENTRY)
			found.entry = pairs[i + 1];
		else if (pairs[i] == AT_BASE)
			found.loader = pairs[i + 1];
	}
	return found;
}

static struct parts find_parts(const struct maps *maps, uint64_t entry_address)
{
	const struct mapping *entry = maps_at(maps, entry_address);
	struct parts parts = {0};

	for (const struct mapping *image = NULL; (image = maps_next_image(maps, image));) {
		if (text_starts_with(mapping_name(image), "ld-musl") ||
		    text_ends_with(image->path, "musl/libc.so")) {
			parts.musl = true;
		} else if (is_named(image, "libc")) {
			parts.second_libc = parts.libc;
			parts.libc = image;
		} else if (is_named(image, "libdl")) {
			parts.libdl = image;
		} else if (is_loader(image)) {
			parts.loader = image;
		} else if (entry && mapping_same_file(image, entry)) {
			parts.program = image;
		}
	}
	return parts;
}

static int refuse(const struct target *target, const char *reason, struct error *err)
{
	error_say(err, 0, "cannot load a library into process %d: %s", target_pid(target), reason);
	return error_hint(err, -ENOTSUP,
			  "use --no-inject, or a Python built on glibc 2.28 or later");
}

static int still_starting(const struct target *target, struct error *err)
{
	return error_say(err, -EINPROGRESS, "process %d has not finished loading its C library",
			 target_pid(target));
}

static bool find_stubs(const struct target *target, const struct maps *maps, struct glibc *glibc)
{
	const struct mapping *code = maps_at(maps, glibc->close);
	if (!code || !code->executable)
		return false;

	size_t size = MIN(code->end - code->start, CODE_LIMIT_BYTES);
	AUTO_FREE uint8_t *copy = xrealloc(NULL, size, 1);
	return !target_read(target, code->start, copy, size) &&
	       cpu_find_stubs(copy, size, code->start, &glibc->stubs);
}

static int find_thread_variables(const struct target *target, const struct image *libc,
				 struct glibc *glibc, struct error *err)
{
	uint8_t code[16];
	uint64_t function = image_address(libc, "__errno_location");
	if (target_read(target, function, code, sizeof(code)) < 0)
		return still_starting(target, err);

	uint64_t slot = cpu_find_errno_slot(code, function);
	if (!slot)
		return refuse(target, "its C library keeps errno in an unknown way", err);
	if (target_read(target, slot, &glibc->errno_offset, sizeof(glibc->errno_offset)) < 0 ||
	    !glibc->errno_offset)
		return still_starting(target, err);

	struct symbol error_number, message;
	if (!image_symbol(libc, "errno", &error_number) &&
	    !image_symbol(libc, "__libc_dlerror_result", &message))
		glibc->dlerror_offset =
			glibc->errno_offset - error_number.address + message.address;
	return 0;
}

static void find_functions(const struct image *libc, const struct image *libdl, struct glibc *glibc)
{
	const struct image *dl = libdl && !image_address(libc, "dlopen") ? libdl : libc;

	glibc->dlopen = image_address(dl, "dlopen") ?: image_address(libc, "__libc_dlopen_mode");
	glibc->dlerror = image_address(dl, "dlerror");
	glibc->memfd_create = image_address(libc, "memfd_create");
	glibc->close = image_address(libc, "close");
	glibc->stubs.copy_words = image_address(libc, "wmemcpy");
	image_symbol(libc, "fork", &glibc->fork);
}

int glibc_find(const struct target *target, const struct maps *maps, struct glibc *ret_glibc,
	       struct error *err)
{
	struct beginning beginning = read_beginning(target);
	struct parts parts = find_parts(maps, beginning.entry);
	if (parts.musl)
		return refuse(target, "it uses musl", err);
	if (!parts.loader && beginning.entry && !beginning.loader)
		return refuse(target, "it is linked statically", err);
	if (!parts.loader || !parts.libc)
		return still_starting(target, err);
	if (parts.second_libc)
		return refuse(target, "it has loaded the C library twice", err);

	AUTO(image_free) struct image *libc = NULL;
	AUTO(image_free) struct image *loader = NULL;
	AUTO(image_free) struct image *libdl = NULL;
	AUTO(image_free) struct image *program = NULL;
	int rc = image_open(target, parts.libc, &libc, err)
			 ?: image_open(target, parts.loader, &loader, err);
	if (!rc && parts.libdl)
		rc = image_open(target, parts.libdl, &libdl, err);
	if (!rc && parts.program)
		rc = image_open(target, parts.program, &program, err);
	if (rc < 0)
		return rc == -ENOEXEC ? refuse(target, "it is not a 64-bit program", err) : rc;

	struct glibc glibc = {.debug = image_address(loader, "_r_debug")};
	find_functions(libc, libdl, &glibc);
	if (!glibc.dlopen || !glibc.memfd_create || !glibc.close || !glibc.stubs.copy_words ||
	    !glibc.debug || image_symbol(loader, "_rtld_global", &glibc.loader) < 0)
		return refuse(target, "its C library lacks functions that this needs", err);
	rc = find_thread_variables(target, libc, &glibc, err);
	if (rc < 0)
		return rc;
	/* The maps may date from before the library's code was in place. */
	if (!find_stubs(target, maps, &glibc))
		return still_starting(target, err);
	if (program && image_address(program, "malloc"))
		glibc.allocating_program = parts.program;
	*ret_glibc = glibc;
	return 0;
}

/* Before 2.34, a program without libpthread keeps only the count. */
static bool is_held_lock(const uint8_t *bytes)
{
	struct __pthread_mutex_s lock;

	memcpy(&lock, bytes, sizeof(lock));
	return lock.__kind == PTHREAD_MUTEX_RECURSIVE && lock.__count > 0 &&
	       lock.__count < LOCK_DEPTH_LIMIT && (unsigned int)lock.__lock <= 2 &&
	       !lock.__list.__prev && !lock.__list.__next;
}

/*
 * r_state alone misses constructors and dl_iterate_phdr() callbacks, which run outside glibc with
 * the loader's locks held. Those move with each release, so they are recognised by their shape.
 */
bool glibc_loader_is_idle(const struct glibc *glibc, int memory_fd)
{
	struct r_debug debug;
	if (pread(memory_fd, &debug, sizeof(debug), glibc->debug) != sizeof(debug) ||
	    debug.r_state != RT_CONSISTENT)
		return false;

	uint8_t state[LOADER_LIMIT_BYTES];
	size_t size = MIN(glibc->loader.size_bytes, sizeof(state));
	if (pread(memory_fd, state, size, glibc->loader.address) != (ssize_t)size)
		return false;
	for (size_t at = 0; at + sizeof(pthread_mutex_t) <= size; at += sizeof(void *))
		if (is_held_lock(state + at))
			return false;
	return true;
}
