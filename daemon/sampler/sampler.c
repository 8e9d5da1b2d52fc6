/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/sampler.h"

#include <errno.h>
#include <sys/timerfd.h>

#include "daemon/base/clock.h"
#include "daemon/sampler/ebpf.h"
#include "daemon/sampler/polling.h"

#define POLLING_RATE_HZ 200
#define RATE_LIMIT_HZ 10000

/* Often, so that code objects are read before they can be freed. */
#define DRAIN_NS (20 * MILLISECOND)

struct sampler {
	struct ebpf *ebpf; /* NULL when polling */
	int timer_fd;
	int64_t period_ns, due_ns;
	VEC(struct sampler_process *) processes;
};

/* Polls at random intervals, which no period of a program can fall in step with. */
static void set_timer(struct sampler *sampler)
{
	int64_t pause_ns = sampler->period_ns / 2 + random() % sampler->period_ns;
	struct itimerspec timer = {0};

	sampler->due_ns = monotonic_ns() + (sampler->ebpf ? DRAIN_NS : pause_ns);
	if (sampler->processes.count)
		timer.it_value =
			(struct timespec){sampler->due_ns / SECOND, sampler->due_ns % SECOND};
	timerfd_settime(sampler->timer_fd, TFD_TIMER_ABSTIME, &timer, NULL);
}

int sampler_open(const struct sampler_options *options, struct sampler **ret_sampler,
		 struct error *err)
{
	AUTO(sampler_free) struct sampler *sampler = xcalloc(1, sizeof(*sampler));
	bool ebpf = options->method == SAMPLER_EBPF;
	uint32_t rate_hz = options->rate_hz ?: ebpf ? SAMPLER_EBPF_RATE_HZ : POLLING_RATE_HZ;

	sampler->period_ns = SECOND / MIN(rate_hz, RATE_LIMIT_HZ);
	sampler->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
	if (sampler->timer_fd < 0)
		return error_set(err, -errno, "cannot make the sampler's timer");

	int rc = ebpf ? ebpf_open(sampler->period_ns, &sampler->ebpf, err) : 0;

	if (rc)
		return rc;
	*ret_sampler = MOVE(sampler);
	return 0;
}

void sampler_free(struct sampler *sampler)
{
	if (!sampler)
		return;
	ebpf_free(sampler->ebpf);
	vec_foreach(process, &sampler->processes)
		process_free(*process);
	vec_free(&sampler->processes);
	close_auto(&sampler->timer_fd);
	free(sampler);
}

int sampler_add(struct sampler *sampler, const struct python_interpreter *python,
		struct catalog *catalog, uint32_t id, struct sink *sink,
		struct sampler_process **ret_process, struct error *err)
{
	AUTO(process_free) struct sampler_process *process = NULL;
	int rc = process_open(python, catalog, id, sink, &process, err);

	if (!rc && sampler->ebpf)
		rc = ebpf_add(sampler->ebpf, process, err);
	else if (!rc)
		polling_start(process);
	if (rc)
		return rc;
	vec_push(&sampler->processes, process);
	if (sampler->processes.count == 1)
		set_timer(sampler);
	*ret_process = MOVE(process);
	return 0;
}

void sampler_remove(struct sampler *sampler, struct sampler_process *process)
{
	if (!process)
		return;
	if (sampler->ebpf)
		ebpf_remove(sampler->ebpf, process);
	else
		polling_round(process, true);
	vec_foreach(listed, &sampler->processes)
		if (*listed == process)
			*listed = sampler->processes.items[--sampler->processes.count];
	process_free(process);
}

int sampler_pause(struct sampler *sampler, struct sampler_process *process, bool paused,
		  struct error *err)
{
	return sampler->ebpf ? ebpf_pause(sampler->ebpf, process, paused, err) : 0;
}

int sampler_fd(const struct sampler *sampler)
{
	return sampler->timer_fd;
}

int64_t sampler_drain(struct sampler *sampler)
{
	if (sampler->ebpf) {
		set_timer(sampler);
		return ebpf_drain(sampler->ebpf);
	}
	/* A round at the caller's own times could fall in step with the program. */
	if (monotonic_ns() >= sampler->due_ns) {
		vec_foreach(process, &sampler->processes)
			polling_round(*process, false);
		set_timer(sampler);
	}
	return monotonic_ns();
}

int sampler_probe_calls(struct sampler *sampler, struct sampler_process *process, bool on,
			struct error *err)
{
	if (sampler->ebpf)
		return ebpf_probe_calls(sampler->ebpf, process, on, err);
	if (!on)
		return 0;
	error_say(err, -ENOTSUP, "CUDA calls cannot be probed without eBPF");
	return error_hint(err, -ENOTSUP, "run as root, or start the job with `gpusampd run`");
}

const struct sampler_usage *sampler_usage(const struct sampler_process *process)
{
	return &process->usage;
}
