/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/python/interpreter.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "daemon/python/remote.h"
#include "daemon/python/versions.h"
#include "daemon/target/image.h"

#define INTERPRETER_LIMIT 1024

struct search {
	const struct target *target;
	const struct maps *maps;
	struct python_reader *reader;
	pid_t pid;
};

static int unknown_version(const struct search *search, const char *version, struct error *err)
{
	error_say(err, -ENOTSUP, "process %d runs Python %s, which this gpusampd cannot read",
		  search->pid, version);
	return error_hint(err, -ENOTSUP,
			  "run the job on a release build of CPython " PYTHON_KNOWN_VERSIONS
			  ", or get a newer gpusampd");
}

static int not_ready(const struct search *search, struct error *err)
{
	error_say(err, -EAGAIN, "Python is not running yet in process %d", search->pid);
	return error_hint(err, -EAGAIN, "try again once the program has started");
}

static uint64_t find_runtime(const struct image *image)
{
	struct symbol found = {0};

	/* A program that embeds a static Python may export nothing, but it keeps the section. */
	if (image_symbol(image, "_PyRuntime", &found))
		image_section(image, ".PyRuntime", &found);
	return found.address;
}

/* As PY_VERSION_HEX, without a release level if only the minor version is known, or else 0. */
static uint64_t version_by_symbols(const struct image *image)
{
	uint64_t address = image_address(image, "Py_Version"), version = 0;

	if (address)
		return image_read(image, address, &version, sizeof(version)) ? 0 : version;
	/* Py_Version came in 3.11. These came in 3.11, 3.10 and 3.9, and each is still there. */
	if (image_address(image, "PyType_GetName"))
		return 0x030b0000;
	if (image_address(image, "PyIter_Send"))
		return 0x030a0000;
	return image_address(image, "PyFrame_GetBack") ? 0x03090000 : 0;
}

static void name_version(struct python_interpreter *python, uint64_t version, bool free_threaded)
{
	char micro[8] = "";

	if (version & 0xf0)
		snprintf(micro, sizeof(micro), ".%u", (uint8_t)(version >> 8));
	snprintf(python->version, sizeof(python->version), "%u.%u%s%s", (uint8_t)(version >> 24),
		 (uint8_t)(version >> 16), micro, free_threaded ? "t" : "");
}

/* Returns -EAGAIN, or -ENOTSUP if the layout does not fit what is there. */
static int find_main_interpreter(struct python_reader *reader, struct python_interpreter *python)
{
	const struct python_layout *layout = &python->layout;
	uint64_t next = python_word(reader, python->runtime + layout->runtime_interpreters);
	uint64_t oldest = 0;

	for (int n = 0; next && n < INTERPRETER_LIMIT; n++) {
		oldest = next;
		next = python_word(reader, oldest + layout->interpreter_next);
	}

	uint64_t thread = python_word(reader, oldest + layout->interpreter_threads);
	uint64_t modules = python_word(reader, oldest + layout->interpreter_modules);

	if (!oldest || !thread || !modules)
		return -EAGAIN;
	if (!python_has_type(layout, reader, modules, "dict") ||
	    python_word(reader, thread + layout->thread_interpreter) != oldest)
		return -ENOTSUP;
	python->main_interpreter = oldest;
	python->gil = layout->runtime_gil ? python->runtime + layout->runtime_gil
					  : python_word(reader, oldest + layout->interpreter_gil);
	return 0;
}

/* The newest thread may end while we look at it, so one misfit proves nothing. */
static int follow_layout(const struct search *search, struct python_interpreter *python)
{
	int rc = -ENOTSUP;

	for (int attempt = 0; attempt < 5 && rc == -ENOTSUP; attempt++) {
		python_reader_forget(search->reader);
		rc = find_main_interpreter(search->reader, python);
	}
	return rc;
}

static void find_code(const struct search *search, const struct mapping *first,
		      struct python_interpreter *python)
{
	vec_foreach(mapping, &search->maps->mappings) {
		if (mapping < first || !mapping_same_file(mapping, first))
			continue;
		if (mapping > first && !mapping->offset && python->code_start)
			break; /* a second copy */
		if (mapping->executable) {
			python->code_start = python->code_start ?: mapping->start;
			python->code_end = mapping->end;
		}
	}
}

static int read_runtime(const struct search *search, const struct image *image,
			struct python_interpreter *python, struct error *err)
{
	struct python_description description;

	if (python_read(search->reader, python->runtime, &description, sizeof(description)))
		memset(&description, 0, sizeof(description));

	bool describes = !memcmp(description.cookie, PYTHON_COOKIE, sizeof(description.cookie));
	bool free_threaded = describes && description.free_threaded;
	uint64_t version = describes ? description.version : version_by_symbols(image);

	if (!version && image_address(image, "Py_Initialize"))
		return unknown_version(search, "3.8 or older", err);
	if (!version)
		return unknown_version(search, "3.12 or older with all its symbols removed", err);
	name_version(python, version, free_threaded);
	if (version >> 24 != 3 ||
	    !python_layout_get(version >> 16 & 0xff, free_threaded, &python->layout))
		return unknown_version(search, python->version, err);
	if (python->layout.minor >= 13 && !describes)
		return not_ready(search, err); /* the loader is still mapping it */

	struct python_layout by_headers = python->layout;
	int rc = -ENOTSUP;

	if (!describes || python_layout_correct(&python->layout, &description))
		rc = follow_layout(search, python);
	/* _Py_DebugOffsets itself has gained fields in the middle before a release. */
	if (rc && describes) {
		python->layout = by_headers;
		rc = follow_layout(search, python) ? rc : 0;
	}
	if (rc == -EAGAIN)
		return not_ready(search, err);
	return rc ? unknown_version(search, python->version, err) : 0;
}

static int try_image(const struct search *search, const struct mapping *first,
		     struct python_interpreter *ret_python, struct error *err)
{
	AUTO(image_free) struct image *image = NULL;

	if (image_open(search->target, first, &image, NULL))
		return -ENOEXEC;

	struct python_interpreter python = {.pid = search->pid, .runtime = find_runtime(image)};

	if (!python.runtime)
		return image_address(image, "Py_Initialize")
			       ? unknown_version(search, "3.6 or older", err)
			       : -ENOEXEC;

	int rc = read_runtime(search, image, &python, err);

	if (rc)
		return rc;
	find_code(search, first, &python);
	*ret_python = python;
	return 0;
}

/* Names only set the order: PyTorch maps hundreds of libraries, and each takes time to search. */
static bool is_likely(const struct search *search, const struct mapping *first)
{
	return first == maps_next_image(search->maps, NULL) ||
	       !strncmp(mapping_name(first), "libpython", strlen("libpython"));
}

static int try_images(const struct search *search, struct python_interpreter *ret_python,
		      struct error *err)
{
	int result = -ENOEXEC;

	for (int likely = 1; likely >= 0; likely--) {
		const struct mapping *first = NULL;

		while ((first = maps_next_image(search->maps, first))) {
			if (is_likely(search, first) != likely)
				continue;

			/* An unreadable Python says more than one that is not running. */
			int rc = try_image(search, first, ret_python,
					   result == -ENOTSUP ? NULL : err);

			if (!rc)
				return 0;
			if (rc != -ENOEXEC && result != -ENOTSUP)
				result = rc;
		}
	}
	return result;
}

/* Just after exec(), the libraries are still to come, and libc is the last of Python's. */
static bool is_loading(const struct maps *maps)
{
	return maps_find_image(maps, "ld-linux") && !maps_find_image(maps, "libc.so") &&
	       !maps_find_image(maps, "libc-2");
}

int python_interpreter_find(pid_t pid, struct python_interpreter *ret_python, struct error *err)
{
	AUTO(target_free) struct target *target = NULL;
	AUTO(maps_free) struct maps *maps = NULL;
	int rc = target_open(pid, &target, err);

	rc = rc ?: maps_read(target, &maps, err);
	rc = rc ?: target_check_memory(target, err);
	if (rc)
		return rc == -EACCES ? -EPERM : rc;
	pid = target_pid(target);

	AUTO(python_reader_free) struct python_reader *reader = python_reader_new(pid);
	const struct search search = {target, maps, reader, pid};

	rc = try_images(&search, ret_python, err);
	if (rc && !target_alive(target)) {
		error_say(err, -ESRCH, "process %d has exited", pid);
		return error_hint(err, -ESRCH, "to profile a short job, use `gpusampd run`");
	}
	if (rc != -ENOEXEC)
		return rc;
	if (is_loading(maps))
		return not_ready(&search, err);
	error_say(err, rc, "process %d is not Python", pid);
	return error_hint(err, rc, "give the PID of a CPython process; `gpusampd list` shows them");
}
