/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Reads the SIMGPU_* variables once, on first use, and holds the few process-wide helpers that
 * every simulated library needs.
 */
#include <errno.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

static struct sim_settings settings;

static const struct variable {
	const char *name;
	int64_t *value;
	int64_t fallback;
	int64_t least;
	int64_t most;
} variables[] = {
	{"SIMGPU_DEVICES", &settings.devices, 1, 0, SIM_MAX_DEVICES},
	{"SIMGPU_MEMORY_MIB", &settings.memory_mib, 40960, 1, INT32_MAX},
	{"SIMGPU_QUEUE_DEPTH", &settings.queue_depth, 1022, 1, 1 << 20},
	{"SIMGPU_SPIN", &settings.spin, 1, 0, 1},
	{"SIMGPU_STAGING_BYTES", &settings.staging_bytes, 1 << 20, 0, INT64_MAX},
	{"SIMGPU_FREE_WAITS", &settings.free_waits, 1, 0, 1},
	{"SIMGPU_MALLOC_WAITS", &settings.malloc_waits, 0, 0, 1},
	{"SIMGPU_LOAD_WAITS", &settings.load_waits, 0, 0, 1},
	{"SIMGPU_LOAD_NS", &settings.load_ns, 200000, 0, INT64_MAX},
	{"SIMGPU_LAUNCH_505", &settings.launch_505, 1, 0, 1},
	{"SIMGPU_CUPTI_TAKEN", &settings.cupti_taken, 0, 0, 1},
	{"SIMGPU_ORPHAN_EXIT", &settings.orphan_exit, 1, 0, 1},
	{"SIMGPU_SHARED_CORRELATION", &settings.shared_correlation, 1, 0, 1},
	{"SIMGPU_CALLBACK_COST_NS", &settings.callback_cost_ns, 0, 0, INT32_MAX},
	{"SIMGPU_RECORD_COST_NS", &settings.record_cost_ns, 0, 0, INT32_MAX},
	{"SIMGPU_QUEUE_FULL_RECORD", &settings.queue_full_record, 1, 0, 1},
	{"SIMGPU_EVENT_KIND_REFUSED", &settings.event_kind_refused, 0, 0, 1},
	{"SIMGPU_EVENT_RECORDS_IMPLIED", &settings.event_records_implied, 1, 0, 1},
	{"SIMGPU_FLUSH_STARVES", &settings.flush_starves, 1, 0, 1},
	{"SIMGPU_DECLINE_CRASHES", &settings.decline_crashes, CUDA_VERSION < 12090, 0, 1},
	{"SIMGPU_DROP_EVERY", &settings.drop_every, 0, 0, INT64_MAX},
	{"SIMGPU_UNTIMED_EVERY", &settings.untimed_every, 0, 0, INT64_MAX},
	{"SIMGPU_CLOCK_OFFSET_NS", &settings.clock_offset_ns, 1234567890, INT64_MIN, INT64_MAX},
	{"SIMGPU_CLOCK_DRIFT_PPM", &settings.clock_drift_ppm, 0, -100000, 100000},
	{"SIMGPU_DEVICE_SKEW_NS", &settings.device_skew_ns, 0, INT32_MIN, INT32_MAX},
};

static void read_variables(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const struct variable *variable = &variables[i];
		const char *text = getenv(variable->name);

		*variable->value = variable->fallback;
		if (!text || !*text)
			continue;

		char *end = NULL;
		errno = 0;
		int64_t value = strtoll(text, &end, 10);
		if (errno || *end || value < variable->least || value > variable->most)
			sim_abort("%s=%s is not an integer from %ld to %ld", variable->name, text,
				  variable->least, variable->most);
		*variable->value = value;
	}
}

const struct sim_settings *sim_settings(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_variables);
	return &settings;
}

void sim_abort(const char *format, ...)
{
	char message[512];
	va_list arguments;

	va_start(arguments, format);
	(void)vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	(void)fprintf(stderr, "simgpu: %s\n", message);
	abort();
}

void *sim_alloc(size_t size_bytes)
{
	void *memory = calloc(1, size_bytes ? size_bytes : 1);

	if (!memory)
		sim_abort("out of memory");
	return memory;
}
