/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/ebpf.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "bpf/records.h"
#include "daemon/base/clock.h"
#include "daemon/sampler/calls.h"
#include "daemon/sampler/operators.h"
#include "daemon/sampler/probes.h"
#include "daemon/sampler/records.h"
#include "daemon/sampler/unwind.h"
#include "sampler.skel.h"

#define INITIAL_PID_NAMESPACE 0xeffffffcU
#define NATIVE_STACK_PERIOD_NS (14 * MILLISECOND)

/* A record is stamped a little before it is sent, and a virtual CPU can stall between the two. */
#define IN_FLIGHT_NS (20 * MILLISECOND)

struct ebpf {
	struct sampler_bpf *skeleton;
	struct ring_buffer *ring;
	VEC(int) tick_fds;
	int64_t period_ns;
	int64_t drain_until_ns;
	bool many_probes_a_link;
	uint32_t last_serial;
	size_t watched_count;
	VEC(struct sampler_process *) slots;
};

static int explain(int rc, const char *action, struct error *err)
{
	/* Those without CAP_PERFMON get EACCES from the verifier, and from perf_event_open(). */
	if (rc == -EACCES && geteuid())
		rc = -EPERM;
	error_set(err, rc, "cannot %s", action);
	if (rc == -EPERM)
		return error_hint(err, rc, "run as root, or grant CAP_BPF and CAP_PERFMON");
	return error_hint(err, rc,
			  "eBPF needs Linux 5.10 or later with BTF (/sys/kernel/btf/vmlinux); "
			  "GPUSAMPD_DEBUG_BPF=1 shows the loader's log");
}

static PRINTF_LIKE(2, 0) int print_log(enum libbpf_print_level level, const char *format,
				       va_list args)
{
	return level == LIBBPF_DEBUG ? 0 : vfprintf(stderr, format, args);
}

static int on_record(void *context, void *data, size_t size_bytes)
{
	struct ebpf *ebpf = context;
	const struct record *record = data;
	struct sampler_process *process =
		record->slot < ebpf->slots.count ? ebpf->slots.items[record->slot] : NULL;

	if (process && process->serial == record->serial)
		records_handle(process, record, size_bytes, ebpf->period_ns);
	/* Otherwise a busy job could keep us here for ever. */
	return (int64_t)record->time_ns > ebpf->drain_until_ns ? -EAGAIN : 0;
}

static int load(struct ebpf *ebpf, struct error *err)
{
	struct sampler_bpf *skeleton = ebpf->skeleton = sampler_bpf__open();
	struct stat namespace;

	if (!skeleton)
		return explain(-errno, "open the eBPF sampler", err);
	if (!stat("/proc/self/ns/pid", &namespace) && namespace.st_ino != INITIAL_PID_NAMESPACE)
		skeleton->rodata->pid_namespace = namespace.st_ino;
	skeleton->rodata->ticks_per_native_stack = MAX(1, NATIVE_STACK_PERIOD_NS / ebpf->period_ns);
	ebpf->many_probes_a_link =
		probes_prepare(skeleton->progs.on_enter, skeleton->progs.on_return);

	int rc = sampler_bpf__load(skeleton);

	if (rc)
		return explain(rc, "load the eBPF sampler", err);
	ebpf->ring = ring_buffer__new(bpf_map__fd(skeleton->maps.ring), on_record, ebpf, NULL);
	return ebpf->ring ? 0 : explain(-errno, "map the eBPF sampler's ring", err);
}

static int open_ticks(struct ebpf *ebpf, struct error *err)
{
	int program_fd = bpf_program__fd(ebpf->skeleton->progs.on_tick);
	int cpus = libbpf_num_possible_cpus();
	struct perf_event_attr timer = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(timer),
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = ebpf->period_ns,
		.disabled = true,
		.exclude_idle = true,
	};

	for (int cpu = 0; cpu < cpus; cpu++) {
		int fd = syscall(SYS_perf_event_open, &timer, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);

		if (fd < 0 && errno == ENODEV)
			continue; /* it is offline */
		if (fd >= 0)
			vec_push(&ebpf->tick_fds, fd);
		if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, program_fd))
			return explain(-errno, "start the eBPF sampler's timer", err);
	}
	return ebpf->tick_fds.count ? 0 : explain(-ENODEV, "find the CPUs", err);
}

int ebpf_open(int64_t period_ns, struct ebpf **ret_ebpf, struct error *err)
{
	AUTO(ebpf_free) struct ebpf *ebpf = xcalloc(1, sizeof(*ebpf));

	/* Off any round number, so that the ticks drift through a program with a period. */
	ebpf->period_ns = period_ns + period_ns * 618 / 100000;
	libbpf_set_print(getenv("GPUSAMPD_DEBUG_BPF") ? print_log : NULL);

	int rc = load(ebpf, err);

	rc = rc ?: open_ticks(ebpf, err);
	if (rc)
		return rc;
	*ret_ebpf = MOVE(ebpf);
	return 0;
}

static void release(struct sampler_process *process)
{
	probes_free(MOVE(process->probes));
	operators_free(MOVE(process->operators));
	unwinder_free(MOVE(process->unwinder));
}

void ebpf_free(struct ebpf *ebpf)
{
	if (!ebpf)
		return;
	vec_foreach(process, &ebpf->slots)
		if (*process)
			release(*process);
	vec_foreach(fd, &ebpf->tick_fds)
		close(*fd);
	vec_free(&ebpf->tick_fds);
	vec_free(&ebpf->slots);
	ring_buffer__free(ebpf->ring);
	sampler_bpf__destroy(ebpf->skeleton);
	free(ebpf);
}

/* Timers and tracepoints cost the whole machine a little, so they run only while needed. */
static int set_running(struct ebpf *ebpf, bool running)
{
	int rc = running ? sampler_bpf__attach(ebpf->skeleton) : 0;

	running &= !rc;
	if (!running)
		sampler_bpf__detach(ebpf->skeleton);
	vec_foreach(fd, &ebpf->tick_fds)
		ioctl(*fd, running ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
	return rc;
}

static int watch(struct ebpf *ebpf, struct sampler_process *process, uint64_t flags)
{
	const struct python_interpreter *python = &process->python;
	struct watched_process watched = {
		.layout = python->layout,
		.interpreter = python->main_interpreter,
		.gil = python->gil,
		.code_start = python->code_start,
		.code_end = python->code_end,
		.slot = process->slot,
		.serial = process->serial,
	};

	return bpf_map_update_elem(bpf_map__fd(ebpf->skeleton->maps.processes), &python->pid,
				   &watched, flags);
}

static int start_watching(struct ebpf *ebpf, struct sampler_process *process, struct error *err)
{
	int rc = ebpf->watched_count ? 0 : set_running(ebpf, true);

	if (rc)
		return explain(rc, "attach the eBPF sampler", err);

	int64_t start_ns = monotonic_ns();

	rc = watch(ebpf, process, BPF_NOEXIST);
	if (rc) {
		if (!ebpf->watched_count)
			set_running(ebpf, false);
		return error_set(err, rc, "cannot sample process %d", process->python.pid);
	}
	ebpf->watched_count++;
	process->watched = true;
	records_take_stock(process, start_ns);
	return 0;
}

static void stop_watching(struct ebpf *ebpf, struct sampler_process *process)
{
	if (!process->watched)
		return;
	bpf_map_delete_elem(bpf_map__fd(ebpf->skeleton->maps.processes), &process->python.pid);
	ebpf_drain(ebpf);
	/* A thread that ends from now on is not seen to, and its entry would stay. */
	vec_foreach(thread, &process->threads)
		bpf_map_delete_elem(bpf_map__fd(ebpf->skeleton->maps.threads), &thread->tid);
	process->watched = false;
	if (!--ebpf->watched_count)
		set_running(ebpf, false);
}

static struct process_counters *counters(const struct ebpf *ebpf,
					 const struct sampler_process *process)
{
	return &ebpf->skeleton->bss->counters[process->slot];
}

int ebpf_add(struct ebpf *ebpf, struct sampler_process *process, struct error *err)
{
	while (*vec_at(&ebpf->slots, process->slot))
		process->slot++;
	if (process->slot >= WATCHED_PROCESS_LIMIT)
		return error_say(err, -ENOSPC, "cannot sample more than %d processes at once",
				 WATCHED_PROCESS_LIMIT);
	process->serial = ++ebpf->last_serial;
	*counters(ebpf, process) = (struct process_counters){0};

	int rc = start_watching(ebpf, process, err);

	if (rc)
		return rc;
	ebpf->slots.items[process->slot] = process;
	process->unwinder = unwinder_new(process->target);
	return 0;
}

int ebpf_pause(struct ebpf *ebpf, struct sampler_process *process, bool paused, struct error *err)
{
	if (paused)
		stop_watching(ebpf, process);
	return paused || process->watched ? 0 : start_watching(ebpf, process, err);
}

static void follow_up(struct ebpf *ebpf, struct sampler_process *process, int64_t now_ns)
{
	struct process_counters *shared = counters(ebpf, process);
	uint64_t lost = __atomic_load_n(&shared->lost_records, __ATOMIC_RELAXED);

	process->usage.tick_period_ns = ebpf->period_ns;
	process->usage.tick_ns = (int64_t)__atomic_load_n(&shared->tick_ns, __ATOMIC_RELAXED);
	process->usage.switch_ns = (int64_t)__atomic_load_n(&shared->switch_ns, __ATOMIC_RELAXED);
	process->usage.probe_ns = (int64_t)__atomic_load_n(&shared->probe_ns, __ATOMIC_RELAXED);
	if (lost != process->lost_records) {
		process_report_loss(process, now_ns, LOSS_SAMPLER, lost - process->lost_records);
		process->lost_records = lost;
		records_take_stock(process, now_ns);
	}
	if (process_regain_python(process, now_ns)) {
		watch(ebpf, process, BPF_EXIST);
		records_take_stock(process, now_ns);
	}
	process_report_unreadable(process, now_ns);
}

int64_t ebpf_drain(struct ebpf *ebpf)
{
	int64_t now_ns = monotonic_ns(), complete_ns = now_ns - IN_FLIGHT_NS;

	ebpf->drain_until_ns = now_ns;
	ring_buffer__consume(ebpf->ring);
	vec_foreach(process, &ebpf->slots) {
		if (!*process || !(*process)->watched)
			continue;
		follow_up(ebpf, *process, now_ns);
		complete_ns = calls_oldest_open(*process, complete_ns);
	}
	return complete_ns;
}

void ebpf_remove(struct ebpf *ebpf, struct sampler_process *process)
{
	ebpf_probe_calls(ebpf, process, false, NULL);
	stop_watching(ebpf, process);
	release(process);
	ebpf->slots.items[process->slot] = NULL;
}

int ebpf_probe_calls(struct ebpf *ebpf, struct sampler_process *process, bool on, struct error *err)
{
	uint32_t *window = &counters(ebpf, process)->probe_window;

	if (on == !!process->probed_since_ns)
		return 0;
	if (!on) {
		int64_t end_ns = monotonic_ns();

		ebpf_drain(ebpf);
		__atomic_store_n(window, 0, __ATOMIC_RELAXED);
		calls_clip_all(process, end_ns);
		process->probed_since_ns = 0;
		probes_free(MOVE(process->probes));
		return 0;
	}

	/* Taken first, so that nothing which the probes see is older. */
	int64_t start_ns = monotonic_ns();
	int rc = probes_attach(process->target, ebpf->skeleton->progs.on_enter,
			       ebpf->skeleton->progs.on_return, ebpf->many_probes_a_link,
			       &process->probes, err);

	if (rc)
		return rc;
	process->probed_since_ns = start_ns;
	__atomic_store_n(window, ++ebpf->last_serial, __ATOMIC_RELAXED);
	return 0;
}
