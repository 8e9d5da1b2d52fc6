/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The callbacks of programs/probe.py, which asks CUPTI questions without gpusampd in between. They
 * cannot be Python: CUPTI calls them with its lock held, and their cost is being measured. The
 * script makes every other CUPTI call, and reads and sets the globals here through ctypes.
 *
 * The structs are the leading fields of CUPTI's own, which have not moved since CUDA 11.8.
 */
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define BUFFER_BYTES (1 << 20)
#define LOG_ENTRIES 4096
#define RECORD_KINDS 128

enum {
	DOMAIN_RUNTIME = 2
};
enum {
	SITE_ENTER,
	SITE_EXIT
};
enum {
	KIND_MEMCPY = 1,
	KIND_MEMSET = 2,
	KIND_KERNEL = 10,
	KIND_SYNCHRONIZATION = 38
};

struct callback_data {
	uint32_t site;
	const char *function;
	const void *parameters, *result, *symbol, *context;
	uint32_t context_uid;
	uint64_t *correlation_data;
	uint32_t correlation;
};

/* A call, or an activity record if it has no @function. */
struct log_entry {
	const char *function;
	uint32_t kind; /* a call's domain */
	uint32_t callback_id, depth, correlation, runtime_correlation;
};

int (*probe_next_record)(uint8_t *buffer, size_t size_bytes, void **record);
/* If set, it is called once, where CUPTI wants cuptiFinalize(): as a runtime call returns. */
int (*_Atomic probe_finalize)(void);
int probe_finalize_result = -1;

atomic_int probe_logging;
struct log_entry probe_log[LOG_ENTRIES];
atomic_uint probe_log_count;
atomic_uint probe_record_counts[RECORD_KINDS];

static void add_to_log(struct log_entry entry)
{
	unsigned index = probe_log_count++;

	if (index < LOG_ENTRIES)
		probe_log[index] = entry;
}

void probe_on_call(void *unused, uint32_t domain, uint32_t id, const struct callback_data *data)
{
	static __thread uint32_t depth;

	(void)unused;
	if (probe_finalize && domain == DOMAIN_RUNTIME && data->site == SITE_EXIT) {
		int (*finalize)(void) = atomic_exchange(&probe_finalize, NULL);

		if (finalize)
			probe_finalize_result = finalize();
	}
	if (!probe_logging)
		return;
	if (data->site == SITE_ENTER)
		add_to_log((struct log_entry){data->function, domain, id, depth++,
					      data->correlation, 0});
	else if (depth)
		depth--;
}

void probe_on_request(uint8_t **buffer, size_t *size_bytes, size_t *max_records)
{
	*buffer = calloc(1, BUFFER_BYTES);
	*size_bytes = BUFFER_BYTES;
	*max_records = 0;
}

static uint32_t field_at(const void *record, size_t offset)
{
	uint32_t value;

	memcpy(&value, (const char *)record + offset, sizeof(value));
	return value;
}

static void log_record(const void *record, uint32_t kind)
{
	struct log_entry entry = {.kind = kind};

	if (kind == KIND_KERNEL)
		entry.correlation = field_at(record, 92);
	else if (kind == KIND_MEMCPY || kind == KIND_MEMSET)
		entry.correlation = field_at(record, 44);
	else if (kind == KIND_SYNCHRONIZATION)
		entry.correlation = field_at(record, 24);
	if (kind == KIND_MEMCPY)
		entry.runtime_correlation = field_at(record, 48);
	add_to_log(entry);
}

void probe_on_complete(void *context, uint32_t stream, uint8_t *buffer, size_t size_bytes,
		       size_t valid_bytes)
{
	void *record = NULL;

	(void)context, (void)stream, (void)size_bytes;
	while (valid_bytes && probe_next_record(buffer, valid_bytes, &record) == 0) {
		uint32_t kind = field_at(record, 0);

		if (kind < RECORD_KINDS)
			probe_record_counts[kind]++;
		if (probe_logging)
			log_record(record, kind);
	}
	free(buffer);
}
