/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Writes the truth log. The file is mapped once at its largest size and grown underneath, so
 * records never move. Strings are stored once and named by the id of their first record.
 */
#include "log.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "../python/lines.h"

enum {
	RECORD_BYTES = 80,
	MAX_RECORDS = 1 << 27,
	GROWTH_RECORDS = 1 << 14,
	STRING_BUCKETS = 4096,
};

enum record_type {
	RECORD_STRING = 1,
	RECORD_CALL = 2,
	RECORD_OP = 3,
};

union record {
	struct {
		char magic[8];
		_Atomic uint64_t count;
		int64_t realtime_minus_monotonic_ns;
		uint64_t pid;
	} header;
	struct {
		uint32_t type;
		uint32_t id;
		char text[RECORD_BYTES - 8];
	} string;
	struct {
		uint32_t type;
		uint32_t kind;
		uint32_t name;
		uint32_t call;
		uint64_t submit_ns;
		uint64_t start_ns;
		uint64_t end_ns;
		uint64_t size_bytes;
		uint32_t device;
		uint32_t stream;
		uint32_t after[2];
		uint32_t graph;
	} op;
	struct log_call call;
};
_Static_assert(sizeof(union record) == RECORD_BYTES, "truth.py depends on the record size");

struct string {
	struct string *next;
	uint32_t id;
	char text[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static union record *records;
static int fd = -1;
static uint64_t capacity;
static struct string *strings[STRING_BUCKETS];
static __typeof__(simgpu_python_lines) *python_lines;
static struct log_call backward_caller;

static void grow(void)
{
	capacity += GROWTH_RECORDS;
	if (capacity > MAX_RECORDS)
		sim_abort("the truth log is full");
	if (ftruncate(fd, (off_t)(capacity * RECORD_BYTES)) < 0)
		sim_abort("cannot grow the truth log: %s", strerror(errno));
}

static uint32_t append(const union record *record)
{
	uint64_t id = records->header.count;

	if (id == capacity)
		grow();
	memcpy(&records[id], record, sizeof(*record));
	atomic_store_explicit(&records->header.count, id + 1, memory_order_release);
	return (uint32_t)id;
}

static uint32_t intern(const char *text)
{
	if (!text)
		return 0;

	/* Kernel names run to thousands of characters; their length and tail tell them apart. */
	size_t length = strlen(text);
	size_t hash = length;
	for (size_t i = length > 32 ? length - 32 : 0; i < length; i++)
		hash = hash * 31 + (unsigned char)text[i];

	struct string **bucket = &strings[hash % STRING_BUCKETS];
	for (const struct string *known = *bucket; known; known = known->next)
		if (strcmp(known->text, text) == 0)
			return known->id;

	struct string *string = sim_alloc(sizeof(*string) + length + 1);
	memcpy(string->text, text, length + 1);
	string->id = (uint32_t)records->header.count;
	string->next = *bucket;
	*bucket = string;

	for (size_t done = 0; done <= length; done += sizeof(records->string.text)) {
		union record record = {.string = {.type = RECORD_STRING, .id = string->id}};

		memcpy(record.string.text, text + done,
		       strnlen(text + done, sizeof(record.string.text)));
		append(&record);
	}
	return string->id;
}

static void load_python_lines(void)
{
	const char *path = getenv(LINES_LIBRARY_VARIABLE);
	/* This fails, as it should, in a program that is not Python but was started by one. */
	void *library = path ? dlopen(path, RTLD_NOW) : NULL;

	if (library)
		python_lines = dlsym(library, "simgpu_python_lines");
}

void log_open(void)
{
	const char *pattern = getenv("SIMGPU_LOG");
	if (!pattern || !*pattern)
		return;

	char path[PATH_MAX];
	const char *mark = strstr(pattern, "%p");
	if (mark)
		(void)snprintf(path, sizeof(path), "%.*s%d%s", (int)(mark - pattern), pattern,
			       getpid(), mark + 2);
	else
		(void)snprintf(path, sizeof(path), "%s", pattern);

	/* Truncating a log that another job still has mapped would kill that job. */
	unlink(path);
	fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	if (fd < 0)
		sim_abort("cannot create SIMGPU_LOG %s: %s", path, strerror(errno));
	grow();

	union record *map = mmap(NULL, (size_t)MAX_RECORDS * RECORD_BYTES, PROT_READ | PROT_WRITE,
				 MAP_SHARED | MAP_NORESERVE, fd, 0);
	if (map == MAP_FAILED)
		sim_abort("cannot map SIMGPU_LOG %s: %s", path, strerror(errno));

	map->header.realtime_minus_monotonic_ns = sim_realtime_offset_ns();
	map->header.pid = (uint64_t)getpid();
	map->header.count = 1;
	memcpy(map->header.magic, "SIMGPU1", sizeof(map->header.magic));
	load_python_lines();
	records = map;
}

struct thread {
	uint32_t tid;
	bool autograd;
};

static const struct thread *this_thread(void)
{
	static __thread struct thread thread;

	if (!thread.tid) {
		char name[16] = "";

		prctl(PR_GET_NAME, name);
		thread.tid = (uint32_t)gettid();
		thread.autograd = strncmp(name, "pt_autograd", strlen("pt_autograd")) == 0;
	}
	return &thread;
}

static void set_lines(struct log_call *call, const struct python_lines *lines)
{
	if (lines->user.file) {
		call->file = intern(lines->user.file);
		call->line = (uint32_t)lines->user.line;
		call->function = intern(lines->user.function);
	}
	if (lines->library.file) {
		call->library_file = intern(lines->library.file);
		call->library_line = (uint32_t)lines->library.line;
	}
}

struct log_call *log_call(const char *name)
{
	if (!records)
		return NULL;

	const struct thread *thread = this_thread();
	struct python_lines lines = {0};
	if (python_lines)
		python_lines(&lines);

	union record record = {.call = {0}};
	pthread_mutex_lock(&lock);
	if (thread->autograd)
		record.call = backward_caller;
	record.call.type = RECORD_CALL;
	record.call.tid = thread->tid;
	record.call.autograd = thread->autograd;
	record.call.name = intern(name);
	set_lines(&record.call, &lines);
	uint32_t id = append(&record);
	pthread_mutex_unlock(&lock);
	return &records[id].call;
}

uint32_t log_call_id(const struct log_call *call)
{
	return call ? (uint32_t)((const union record *)call - records) : 0;
}

void log_note_backward(void)
{
	if (!python_lines || this_thread()->autograd)
		return;

	struct python_lines lines = {0};
	python_lines(&lines);
	if (!lines.in_backward)
		return;

	pthread_mutex_lock(&lock);
	backward_caller = (struct log_call){0};
	set_lines(&backward_caller, &lines);
	pthread_mutex_unlock(&lock);
}

uint32_t log_op(const struct sim_op *op, uint32_t call, uint64_t submit_ns, uint32_t after)
{
	if (!records)
		return 0;

	pthread_mutex_lock(&lock);
	uint32_t id = append(&(union record){.op = {
						     .type = RECORD_OP,
						     .kind = op->kind,
						     .name = intern(op->name),
						     .call = call,
						     .submit_ns = submit_ns,
						     .start_ns = op->start_ns,
						     .end_ns = op->end_ns,
						     .size_bytes = op->size_bytes,
						     .device = op->device,
						     .stream = op->stream_id,
						     .after = {after},
						     .graph = op->graph_id,
					     }});
	pthread_mutex_unlock(&lock);
	return id;
}

uint32_t log_join(uint32_t a, uint32_t b, uint64_t end_ns)
{
	if (!records)
		return 0;

	union record record = {.op = {.type = RECORD_OP, .kind = SIM_JOIN, .after = {a, b}}};
	record.op.start_ns = end_ns;
	record.op.end_ns = end_ns;

	pthread_mutex_lock(&lock);
	uint32_t id = append(&record);
	pthread_mutex_unlock(&lock);
	return id;
}
