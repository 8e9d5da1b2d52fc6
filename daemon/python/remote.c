/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/python/remote.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>

#include "daemon/base/alloc.h"
#include "daemon/python/x86_64.h"

#define PAGE_BYTES 4096
#define KEPT_PAGES 13

struct python_reader {
	pid_t pid;
	uint64_t page_addresses[KEPT_PAGES]; /* 0 where none is kept */
	char pages[KEPT_PAGES][PAGE_BYTES];
	uint64_t slots[PYTHON_SLOTS][PYTHON_VIEW_BYTES / 8];
};

struct python_reader *python_reader_new(pid_t pid)
{
	struct python_reader *reader = xcalloc(1, sizeof(*reader));

	reader->pid = pid;
	return reader;
}

void python_reader_free(struct python_reader *reader)
{
	free(reader);
}

void python_reader_forget(struct python_reader *reader)
{
	memset(reader->page_addresses, 0, sizeof(reader->page_addresses));
}

/* Containers often filter process_vm_readv(), and still allow the same through /proc. */
static int read_through_proc(pid_t pid, uint64_t address, void *to, size_t size_bytes)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d/mem", pid);

	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return errno == ENOENT || errno == ESRCH ? -ESRCH : -EPERM;
	return pread(fd, to, size_bytes, address) == (ssize_t)size_bytes ? 0 : -EFAULT;
}

int python_read(const struct python_reader *reader, uint64_t address, void *to, size_t size_bytes)
{
	struct iovec local = {to, size_bytes}, remote = {(void *)address, size_bytes};
	ssize_t read_bytes = process_vm_readv(reader->pid, &local, 1, &remote, 1, 0);

	if (read_bytes < 0 && (errno == EPERM || errno == ENOSYS))
		return read_through_proc(reader->pid, address, to, size_bytes);
	if (read_bytes < 0)
		return -errno;
	return (size_t)read_bytes == size_bytes ? 0 : -EFAULT;
}

void *python_read_span(const struct python_reader *reader, struct python_span span)
{
	AUTO_FREE void *copy = xcalloc(span.size_bytes + 1, 1);

	return python_read(reader, span.address, copy, span.size_bytes) ? NULL : MOVE(copy);
}

const char *python_reader_view(struct python_reader *reader, enum python_slot slot,
			       uint64_t address, uint32_t size_bytes)
{
	char *view = (char *)reader->slots[slot];
	uint64_t within = address % PAGE_BYTES, page = address - within;
	size_t index = page / PAGE_BYTES % KEPT_PAGES;

	if (!page || size_bytes > PYTHON_VIEW_BYTES)
		return NULL;
	if (within + size_bytes > PAGE_BYTES)
		return python_read(reader, address, view, size_bytes) ? NULL : view;
	if (reader->page_addresses[index] != page) {
		reader->page_addresses[index] = 0;
		if (python_read(reader, page, reader->pages[index], PAGE_BYTES))
			return NULL;
		reader->page_addresses[index] = page;
	}
	return memcpy(view, reader->pages[index] + within, size_bytes);
}

uint32_t python_thread_tid(struct python_reader *reader, const struct python_layout *layout,
			   uint64_t state)
{
	uint64_t pthread = python_word(reader, state + layout->thread_id);
	uint32_t tid;

	return pthread && !python_read(reader, pthread + PTHREAD_TID_OFFSET, &tid, sizeof(tid))
		       ? tid
		       : 0;
}

void python_list_threads(struct python_reader *reader, const struct python_interpreter *python,
			 struct map *states)
{
	const struct python_layout *layout = &python->layout;

	python_reader_forget(reader);
	map_clear(states);

	uint64_t state =
		python_word(reader, python->main_interpreter + layout->interpreter_threads);

	/*
	 * The list runs from new to old, and the older of two wins: up to 3.11, the state of a
	 * thread that is about to start carries the id of the thread that made it.
	 */
	for (int n = 0; state && n < PYTHON_THREAD_LIMIT; n++) {
		uint32_t tid = python_thread_tid(reader, layout, state);

		if (tid)
			*map_at(states, tid) = state;
		state = python_word(reader, state + layout->thread_next);
	}
}

bool python_has_type(const struct python_layout *layout, struct python_reader *reader,
		     uint64_t address, const char *name)
{
	uint64_t type = python_word(reader, address + layout->object_type);
	uint64_t type_name = python_word(reader, type + layout->type_name);
	const char *view = python_view(reader, PYTHON_SLOT_WORD, type_name, strlen(name) + 1);

	return view && !memcmp(view, name, strlen(name) + 1);
}
