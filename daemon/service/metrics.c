// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/metrics.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>

#include "daemon/base/text.h"
#include "daemon/service/history.h"
#include "daemon/service/nvml.h"
#include "daemon/target/procfs.h"

#define LABEL_LIMIT_BYTES 256

struct family {
	const char *name, *type, *help;
	void (*write)(FILE *out, const struct family *family, const struct job *job);
	size_t offset;
	enum level level; /* a job that has never had it does not know this figure */
};

static void put_family(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

/* FNV-1a. */
static uint32_t hash_text(const char *text)
{
	uint32_t hash = 2166136261U;

	for (; *text; text++)
		hash = (hash ^ (uint8_t)*text) * 16777619U;
	return hash;
}

/* A value that is cut ends in a hash of the whole, as two series must never look alike. */
static void put_value(FILE *out, const char *value)
{
	size_t size_bytes = strlen(value);
	AUTO_FREE char *valid = text_to_utf8(value, size_bytes, LABEL_LIMIT_BYTES);

	fputc('"', out);
	for (const char *at = valid; *at; at++) {
		if (*at == '\\' || *at == '"' || *at == '\n')
			fputc('\\', out);
		fputc(*at == '\n' ? 'n' : *at, out);
	}
	if (size_bytes > LABEL_LIMIT_BYTES)
		fprintf(out, "~%08x", hash_text(value));
	fputc('"', out);
}

static void put_label(FILE *out, const char *name, const char *value)
{
	if (!value[0])
		return;
	fprintf(out, ",%s=", name);
	put_value(out, value);
}

static void open_node_series(FILE *out, const char *name, const char *hostname)
{
	fprintf(out, "%s{hostname=", name);
	put_value(out, hostname);
}

/* Prometheus keeps the label "job" for itself. */
static void open_series(FILE *out, const char *name, const struct job *job)
{
	const struct identity *identity = &job->identity;

	open_node_series(out, name, identity->hostname);
	fprintf(out, ",pid=\"%d\"", identity->pid);
	put_label(out, "user", identity->user);
	put_label(out, "program", identity->program);
	if (identity->rank >= 0)
		fprintf(out, ",rank=\"%d\"", identity->rank);
	put_label(out, "slurm_job", identity->job);
	put_label(out, "container_id", identity->container);
}

/* @amount is in nanoseconds where the name says seconds. */
static void close_series(FILE *out, const char *name, int64_t amount)
{
	amount = MAX(amount, 0);
	if (strstr(name, "_seconds"))
		fprintf(out, "} %" PRId64 ".%09" PRId64 "\n", amount / SECOND, amount % SECOND);
	else
		fprintf(out, "} %" PRId64 "\n", amount);
}

static int64_t amount_in(const void *counters, const struct family *family)
{
	return *(const int64_t *)((const char *)counters + family->offset);
}

/* The name of an enum's value in lower case, without the prefix that all its values share. */
static void put_enum_label(FILE *out, const char *name, const ProtobufCEnumDescriptor *type,
			   int value, const char *prefix)
{
	const ProtobufCEnumValue *known = protobuf_c_enum_descriptor_get_value(type, value);
	AUTO_FREE char *text = xstrdup(known->name + strlen(prefix));

	for (char *at = text; *at; at++)
		*at = (char)tolower(*at);
	put_label(out, name, text);
}

static void write_info(FILE *out, const struct family *family, const struct job *job)
{
	open_series(out, family->name, job);
	put_label(out, "level", level_name(job->counters.level));
	close_series(out, family->name, 1);
}

static void write_covered(FILE *out, const struct family *family, const struct job *job)
{
	for (enum level level = LEVEL_CPU_ONLY; level < LEVELS; level++) {
		if (!job->counters.covered_ns[level])
			continue;
		open_series(out, family->name, job);
		put_label(out, "level", level_name(level));
		close_series(out, family->name, job->counters.covered_ns[level]);
	}
}

static void write_total(FILE *out, const struct family *family, const struct job *job)
{
	open_series(out, family->name, job);
	close_series(out, family->name, amount_in(&job->counters, family));
}

static void write_steps(FILE *out, const struct family *family, const struct job *job)
{
	if (job->counters.steps)
		write_total(out, family, job);
}

static void write_losses(FILE *out, const struct family *family, const struct job *job)
{
	for (int type = 0; type < LOSS_TYPES; type++) {
		if (type != LOSS_SAMPLER && !job->counters.losses[type])
			continue;
		open_series(out, family->name, job);
		put_enum_label(out, "kind", &gpusampd__loss_type__descriptor, type, "LOSS_");
		close_series(out, family->name, job->counters.losses[type]);
	}
}

static void write_idle_causes(FILE *out, const struct family *family, const struct job *job)
{
	for (size_t cause = 0; cause < ARRAY_SIZE(job->counters.idle_ns); cause++) {
		if (!job->counters.idle_ns[cause])
			continue;
		open_series(out, family->name, job);
		put_enum_label(out, "cause", &gpusampd__idle_time__cause__descriptor, cause, "");
		close_series(out, family->name, job->counters.idle_ns[cause]);
	}
}

static void write_devices(FILE *out, const struct family *family, const struct job *job)
{
	for (size_t id = 1; id < job->counters.devices.count; id++) {
		const struct device *device = &job->catalog->devices.items[id];
		const Gpusampd__DeviceTime *time = &job->counters.devices.items[id];

		if (!time->covered_ns)
			continue;
		open_series(out, family->name, job);
		fprintf(out, ",gpu=\"%u\"", device->index);
		put_label(out, "uuid", catalog_text(job->catalog, device->uuid));
		close_series(out, family->name, amount_in(time, family));
	}
}

static void write_lines(FILE *out, const struct family *family, const struct job *job)
{
	vec_foreach(line, &job->counters.lines) {
		const struct frame *frame = &job->catalog->frames.items[line->frame];

		open_series(out, family->name, job);
		put_label(out, "file", catalog_text(job->catalog, frame->file));
		fprintf(out, ",line=\"%u\"", frame->line);
		put_label(out, "function", catalog_text(job->catalog, frame->function));
		close_series(out, family->name, amount_in(line, family));
	}
	open_series(out, family->name, job);
	put_label(out, "file", "(other)");
	close_series(out, family->name, amount_in(&job->counters.other, family));
}

#define TOTAL(field) offsetof(struct counters, field)
#define DEVICE(field) write_devices, offsetof(Gpusampd__DeviceTime, field), LEVEL_NO_EBPF
#define LINE(field) write_lines, offsetof(struct line_counters, field)

static const struct family job_families[] = {
	{"gpusampd_job_info", "gauge", "A process that is being recorded, and its level.",
	 write_info, 0, LEVEL_CPU_ONLY},
	{"gpusampd_job_covered_seconds_total", "counter", "Time recorded, by level.", write_covered,
	 0, LEVEL_CPU_ONLY},
	{"gpusampd_job_overhead_seconds_total", "counter",
	 "An estimate of the time that it lost to being recorded.", write_total, TOTAL(overhead_ns),
	 LEVEL_CPU_ONLY},
	{"gpusampd_job_blocked_seconds_total", "counter",
	 "Time that its threads waited for the GPU. It is high in healthy jobs.", write_total,
	 TOTAL(blocked_ns), LEVEL_NO_INJECT},
	{"gpusampd_job_steps_total", "counter", "Whole steps seen.", write_steps, TOTAL(steps),
	 LEVEL_CPU_ONLY},
	{"gpusampd_job_step_seconds_total", "counter", "The length of those steps.", write_steps,
	 TOTAL(step_ns), LEVEL_CPU_ONLY},
	{"gpusampd_job_lost_records_total", "counter", "Records lost before the analysis.",
	 write_losses, 0, LEVEL_CPU_ONLY},
	{"gpusampd_job_gpu_covered_seconds_total", "counter",
	 "Time for which its work on a GPU was traced, in full windows.", DEVICE(covered_ns)},
	{"gpusampd_job_gpu_busy_seconds_total", "counter",
	 "The part of that time in which its kernels, copies or memsets ran.", DEVICE(busy_ns)},
	{"gpusampd_job_gpu_communication_seconds_total", "counter",
	 "The part of that time in which NCCL's kernels ran.", DEVICE(communication_ns)},
	{"gpusampd_job_gpu_unexplained_seconds_total", "counter",
	 "Idle time that the host does not explain: records are missing, or the GPU is shared.",
	 DEVICE(unexplained_ns)},
	{"gpusampd_job_gpu_idle_seconds_total", "counter",
	 "Idle time of its GPUs, by what the host was doing.", write_idle_causes, 0, LEVEL_NO_EBPF},
	{"gpusampd_line_blocked_seconds_total", "counter", "Time that a line waited for the GPU.",
	 LINE(blocked_ns), LEVEL_NO_INJECT},
	{"gpusampd_line_waits_total", "counter", "How often a line waited for the GPU.",
	 LINE(waits), LEVEL_NO_INJECT},
	{"gpusampd_line_cpu_seconds_total", "counter", "A line's CPU time, shared out by samples.",
	 LINE(cpu_ns), LEVEL_CPU_ONLY},
	{"gpusampd_line_off_cpu_seconds_total", "counter", "A line's time off the CPU.",
	 LINE(off_cpu_ns), LEVEL_CPU_ONLY},
	{"gpusampd_line_device_seconds_total", "counter",
	 "GPU time of the work that a line launched, in full windows.", LINE(device_ns),
	 LEVEL_NO_EBPF},
	{"gpusampd_line_caused_blocked_seconds_total", "counter",
	 "Waits for the work that a line launched, in full windows.", LINE(caused_blocked_ns),
	 LEVEL_NO_EBPF},
	{"gpusampd_line_caused_idle_seconds_total", "counter",
	 "Time that a GPU was idle while the host was on a line, in full windows.",
	 LINE(caused_idle_ns), LEVEL_NO_EBPF},
};

static bool has_had(const struct job *job, enum level least)
{
	for (enum level level = least; level < LEVELS; level++)
		if (job->counters.covered_ns[level])
			return true;
	return false;
}

static void write_jobs(FILE *out, const struct node *node)
{
	for (size_t i = 0; i < ARRAY_SIZE(job_families); i++) {
		const struct family *family = &job_families[i];

		put_family(out, family->name, family->type, family->help);
		vec_foreach(job, &node->jobs)
			if (has_had(*job, family->level))
				family->write(out, family, *job);
	}
}

static bool runs_on(const struct job *job, const struct nvml_device *device)
{
	for (size_t i = 0; i < device->pid_count; i++)
		if (device->pids[i] == job->identity.pid)
			return job->process;
	return false;
}

static void write_nvml(FILE *out, const struct node *node)
{
	static const char busy[] = "gpusampd_gpu_coarse_utilization_ratio";
	static const char uses[] = "gpusampd_job_gpu_info";
	struct nvml_reading reading;

	nvml_read(node->nvml, &reading);
	put_family(out, busy, "gauge",
		   "Coarse, from NVML: the share of a recent moment in which any kernel ran.");
	for (size_t i = 0; i < reading.count; i++) {
		const struct nvml_device *device = &reading.devices[i];

		if (device->busy_percent < 0)
			continue;
		open_node_series(out, busy, node->hostname);
		fprintf(out, ",gpu=\"%u\"", device->index);
		put_label(out, "uuid", device->uuid);
		put_label(out, "model", device->name);
		fprintf(out, "} %.2f\n", device->busy_percent / 100.0);
	}

	put_family(out, uses, "gauge", "A GPU on which NVML sees the process.");
	for (size_t i = 0; i < reading.count; i++) {
		vec_foreach(job, &node->jobs) {
			if (!runs_on(*job, &reading.devices[i]))
				continue;
			open_series(out, uses, *job);
			put_label(out, "uuid", reading.devices[i].uuid);
			close_series(out, uses, 1);
		}
	}
}

static void write_figure(FILE *out, const struct node *node, const char *name, const char *help,
			 int64_t amount)
{
	put_family(out, name, text_ends_with(name, "_total") ? "counter" : "gauge", help);
	open_node_series(out, name, node->hostname);
	close_series(out, name, amount);
}

static void write_usage(FILE *out, const struct node *node)
{
	AUTO_FREE char *status = procfs_read(AT_FDCWD, "/proc/self/status", NULL);
	AUTO(procfs_close)
	DIR *list = procfs_list(open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	int64_t descriptors = 0;

	while (procfs_next_number(list) >= 0)
		descriptors++;
	write_figure(out, node, "process_open_fds", "The service's open descriptors.",
		     descriptors - 1);
	write_figure(out, node, "process_resident_memory_bytes", "The service's resident memory.",
		     procfs_number(status ?: "", "VmRSS") * 1024);
	write_figure(out, node, "process_cpu_seconds_total", "The service's CPU time.",
		     clock_ns(CLOCK_PROCESS_CPUTIME_ID));
}

static void write_service(FILE *out, const struct node *node)
{
	int64_t recorded = 0;

	vec_foreach(job, &node->jobs)
		recorded += (*job)->process != 0;

	put_family(out, "gpusampd_build_info", "gauge", "The service's version.");
	open_node_series(out, "gpusampd_build_info", node->hostname);
	fputs(",version=\"" GPUSAMPD_VERSION "\"} 1\n", out);
	write_figure(out, node, "gpusampd_jobs", "Processes that are being recorded.", recorded);
	write_figure(out, node, "gpusampd_jobs_unrecorded",
		     "Processes that were found, but are starting, refused or beyond max_jobs.",
		     node->jobs.count - recorded + node->jobs_passed_over);
	write_figure(out, node, "gpusampd_readers", "Open streams and profile requests.",
		     node->readers.count);
	write_figure(out, node, "gpusampd_readers_refused_total",
		     "Readers turned away because of max_readers.", node->readers_refused);
	write_figure(out, node, "gpusampd_reader_lost_summaries_total",
		     "Summaries left out of a stream because its reader was behind.",
		     node->summaries_lost);
	write_figure(out, node, "gpusampd_history_bytes", "The size of the history.",
		     history_size_bytes(node->history));
	write_figure(out, node, "gpusampd_history_write_failures_total",
		     "Writes to the history that failed.", history_failures(node->history));
	write_figure(out, node, "gpusampd_config_last_reload_successful",
		     "0 if the configuration file was refused when it was last read.",
		     !node->reload_failed);
}

void metrics_write(FILE *out, struct node *node)
{
	write_service(out, node);
	write_usage(out, node);
	write_nvml(out, node);
	write_jobs(out, node);
}
