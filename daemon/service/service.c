// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/service.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <malloc.h>
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/service/access.h"
#include "daemon/service/control.h"
#include "daemon/service/discovery.h"
#include "daemon/service/history.h"
#include "daemon/service/http.h"
#include "daemon/service/journal.h"
#include "daemon/service/nvml.h"
#include "daemon/service/reader.h"
#include "daemon/service/stream_socket.h"
#include "daemon/session/session.h"

/* After the last job, so that readers get the ends of their channels. */
#define FAREWELL_NS (100 * MILLISECOND)
#define KEEP_ALIVE_NS (2 * SECOND)
/* Starting a session loads eBPF, and the other jobs' rings fill meanwhile. */
#define NEW_JOBS_PER_SCAN 1

struct service {
	struct node node;
	const struct service_options *options;
	struct discovery discovery;
	struct discovery_client discovery_client;
	struct job_client job_client;
	struct stream_socket *stream_socket;
	struct control *control;
	struct http *http;
	struct event *timer, *signals[3];
	int lock_fd;
	uint32_t last_job_id;
	int new_jobs; /* found in this scan */
	int64_t next_scan_ns, next_keep_alive_ns, next_watchdog_ns;
	bool stopping, timer_rang;
};

static void take_summary(struct job_client *client, const struct job *job,
			 const Gpusampd__Summary *summary)
{
	struct node *node = &CONTAINER_OF(client, struct service, job_client)->node;

	readers_publish(node, job, summary);
	history_add(node->history, node->config, job, summary);
}

static bool has_job(struct discovery_client *client, pid_t pid)
{
	vec_foreach(job, &CONTAINER_OF(client, struct service, discovery_client)->node.jobs)
		if ((*job)->identity.pid == pid)
			return true;
	return false;
}

static void add_job(struct discovery_client *client, struct target *target,
		    const struct identity *identity)
{
	struct service *service = CONTAINER_OF(client, struct service, discovery_client);
	struct node *node = &service->node;
	bool has_room = (int64_t)node->jobs.count < node->config->max_jobs;

	node->jobs_passed_over += !has_room;
	if (has_room && ++service->new_jobs <= NEW_JOBS_PER_SCAN)
		vec_push(&node->jobs,
			 job_new(++service->last_job_id, target, identity, &service->job_client));
	else
		target_free(target);
}

static void scan(struct service *service, int64_t now_ns)
{
	struct node *node = &service->node;

	service->new_jobs = 0;
	node->jobs_passed_over = 0;
	discovery_scan(&service->discovery, node->config, &service->discovery_client);
	service->next_scan_ns =
		now_ns + (service->new_jobs > NEW_JOBS_PER_SCAN ? 0 : node->config->scan_every_ns);
	history_tidy(node->history, node->config);
}

static void end_job(struct node *node, struct job *job)
{
	if (job->process)
		journal_say("finished with %s (pid %d)", job->identity.program, job->identity.pid);
	readers_end_job(node, job);
	history_end_job(node->history, job);
	job_free(job);
	malloc_trim(0);
}

static void poll_jobs(struct service *service)
{
	struct node *node = &service->node;

	for (size_t i = 0; i < node->jobs.count;) {
		struct job *job = node->jobs.items[i];
		bool may_inject = !control_is_attaching(service->control, job->identity.uid);

		if (job_poll(job, node->config, may_inject)) {
			i++;
			continue;
		}
		memmove(node->jobs.items + i, node->jobs.items + i + 1,
			(--node->jobs.count - i) * sizeof(struct job *));
		end_job(node, job);
	}
}

static void send_signs_of_life(struct service *service, int64_t now_ns)
{
	if (now_ns >= service->next_keep_alive_ns) {
		service->next_keep_alive_ns = now_ns + KEEP_ALIVE_NS;
		readers_keep_alive(&service->node);
	}
	if (now_ns >= service->next_watchdog_ns) {
		int64_t patience_ns = journal_watchdog_ns();

		service->next_watchdog_ns = patience_ns ? now_ns + patience_ns / 4 : INT64_MAX;
		if (patience_ns)
			journal_notify("WATCHDOG=1");
	}
}

/* Returns whether there is a job or an attachment to poll. */
static bool tick(struct service *service)
{
	int64_t now_ns = monotonic_ns();

	if (!service->stopping && now_ns >= service->next_scan_ns)
		scan(service, now_ns);
	poll_jobs(service);
	send_signs_of_life(service, now_ns);
	return control_poll(service->control, service->stopping) || service->node.jobs.count;
}

static void ring(UNUSED int fd, UNUSED short what, void *context)
{
	((struct service *)context)->timer_rang = true;
}

/* Handles requests and signals for this long or, with @until_any, until the first. */
static void serve_for(struct service *service, int64_t duration_ns, bool until_any)
{
	struct timeval duration = to_timeval(MAX(duration_ns, 0));

	service->timer_rang = false;
	evtimer_add(service->timer, &duration);
	while (event_base_loop(service->node.base, EVLOOP_ONCE) == 0)
		if (until_any || service->timer_rang)
			break;
}

/* With nothing to poll it sleeps until the next duty, or until a request may have brought work. */
static void serve(struct service *service)
{
	for (bool busy; (busy = tick(service)) || !service->stopping;) {
		int64_t due_ns = MIN(service->next_keep_alive_ns, service->next_watchdog_ns);

		due_ns = MIN(due_ns, service->next_scan_ns);
		serve_for(service, busy ? SESSION_POLL_MS * MILLISECOND : due_ns - monotonic_ns(),
			  !busy);
	}
	serve_for(service, FAREWELL_NS, false);
}

static void override(char **setting, const char *value)
{
	if (!value)
		return;
	free(*setting);
	*setting = xstrdup(value);
}

static int read_config(const struct service_options *options, struct config **ret_config,
		       struct error *err)
{
	int rc = config_read(options->config_path, ret_config, err);

	if (rc < 0)
		return rc;
	override(&(*ret_config)->socket, options->socket);
	override(&(*ret_config)->listen, options->listen);
	override(&(*ret_config)->state_dir, options->state_dir);
	return 0;
}

static void keep_until_restart(const char *key, char **setting, const char *in_use)
{
	if (strcmp(*setting, in_use) != 0)
		journal_say("%s stays %s until the service is restarted", key, in_use);
	override(setting, in_use);
}

static void apply_config(struct service *service, struct config *config)
{
	struct node *node = &service->node;

	keep_until_restart("socket", &config->socket, node->config->socket);
	keep_until_restart("listen", &config->listen, node->config->listen);
	keep_until_restart("state_dir", &config->state_dir, node->config->state_dir);
	config_free(node->config);
	node->config = config;
	vec_foreach(job, &node->jobs)
		if (!discovery_chooses(config, (*job)->target, &(*job)->identity))
			job_stop(*job);
	discovery_forget(&service->discovery);
	service->next_scan_ns = 0;
}

static void reload(struct service *service)
{
	struct node *node = &service->node;
	AUTO(config_free) struct config *config = NULL;
	struct error err = {0};
	char *token = NULL;

	journal_notify("RELOADING=1\nMONOTONIC_USEC=%" PRId64, monotonic_ns() / MICROSECOND);
	node->reload_failed = read_config(service->options, &config, &err) < 0 ||
			      access_load_token(node->config->state_dir, &token, &err) < 0;
	if (node->reload_failed) {
		error_print(&err);
		journal_say("keeping the last good settings");
	} else {
		free(node->token);
		node->token = token;
		apply_config(service, MOVE(config));
		journal_say("reloaded the settings");
	}
	journal_notify("READY=1");
}

static void take_signal(int number, UNUSED short what, void *context)
{
	struct service *service = context;

	if (service->stopping)
		return;
	if (number == SIGHUP) {
		reload(service);
		return;
	}
	journal_notify("STOPPING=1");
	service->stopping = true;
	vec_foreach(job, &service->node.jobs)
		job_stop(*job);
}

static int claim_state_dir(struct service *service, struct error *err)
{
	const char *path = service->node.config->state_dir;

	if (mkdir(path, 0700) == 0 || errno == EEXIST)
		service->lock_fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (service->lock_fd < 0)
		return error_hint(err, error_set(err, -errno, "cannot keep the state in %s", path),
				  "run as root, or give --state-dir a folder of your own");
	if (flock(service->lock_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
		error_say(err, 0, "another service keeps its state in %s", path);
		return error_hint(err, -EBUSY, "stop it, or give --state-dir another folder");
	}
	return 0;
}

static int open_doors(struct service *service, struct error *err)
{
	struct node *node = &service->node;
	AUTO_FREE char *socket = xstrdup(node->config->socket);
	const char *folder = dirname(socket);

	if (mkdir(folder, 0755) == 0)
		chmod(folder, 0755);

	int rc = stream_socket_open(node, &service->stream_socket, err);
	if (rc == 0)
		rc = control_open(node, &service->control, err);
	if (rc == 0 && strcmp(node->config->listen, "off") != 0)
		rc = http_open(node, &service->http, err);
	return rc;
}

static int start(struct service *service, struct error *err)
{
	static const int numbers[] = {SIGHUP, SIGINT, SIGTERM};
	struct node *node = &service->node;
	int rc = read_config(service->options, &node->config, err);

	if (rc < 0)
		return rc;
	node->base = event_base_new();
	if (!node->base)
		return error_set(err, -errno, "cannot make an event loop");
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		service->signals[i] = evsignal_new(node->base, numbers[i], take_signal, service);
		evsignal_add(service->signals[i], NULL);
	}
	service->timer = evtimer_new(node->base, ring, service);
	gethostname(node->hostname, sizeof(node->hostname) - 1);

	rc = claim_state_dir(service, err);
	if (rc == 0)
		rc = access_load_token(node->config->state_dir, &node->token, err);
	if (rc == 0)
		rc = open_doors(service, err);
	return rc ?: history_open(node->config, &node->history, err);
}

static void release(struct service *service)
{
	struct node *node = &service->node;

	http_close(service->http);
	control_close(service->control);
	stream_socket_close(service->stream_socket);
	nvml_stop(node->nvml);
	history_free(node->history);
	discovery_forget(&service->discovery);
	for (size_t i = 0; i < ARRAY_SIZE(service->signals); i++)
		if (service->signals[i])
			event_free(service->signals[i]);
	if (service->timer)
		event_free(service->timer);
	if (node->base)
		event_base_free(node->base);
	vec_free(&node->jobs);
	vec_free(&node->readers);
	config_free(node->config);
	free(node->token);
	close_auto(&service->lock_fd);
}

int service_run(const struct service_options *options, struct error *err)
{
	__attribute__((cleanup(release))) struct service service = {
		.node.views = options->views,
		.options = options,
		.discovery_client = {has_job, add_job},
		.job_client = {take_summary},
		.lock_fd = -1,
	};

	session_prepare_caller();
	int rc = start(&service, err);
	if (rc < 0)
		return rc;

	service.node.nvml = nvml_start();
	journal_say("serving on %s%s%s", service.node.config->socket,
		    service.http ? " and http://" : "",
		    service.http ? http_address(service.http) : "");
	journal_notify("READY=1");
	serve(&service);
	return 0;
}
