// SPDX-License-Identifier: Apache-2.0
/* gpusampd watch: shows the jobs of a node that runs the service, as they go. */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>

#include "cli/command.h"
#include "cli/live/live.h"
#include "cli/service/board.h"
#include "cli/service/request.h"
#include "cli/service/tuner.h"
#include "daemon/base/clock.h"
#include "daemon/service/config.h"
#include "daemon/target/procfs.h"

#define RETRY_NS SECOND

extern const struct command watch_command;

struct watch {
	struct tuner_client client;
	const char *address;
	char *token;
	struct choice choice;
	struct event_base *base;
	struct live *live; /* NULL for plain text */

	struct tuner *tuner;
	struct board *board;
	bool connected, was_connected, lost;
	int64_t retry_ns, redraw_ns;
	int rc; /* what ends the command */
	struct error failure;
};

static volatile sig_atomic_t stop_wanted;

static void ask_to_stop(UNUSED int number)
{
	stop_wanted = true;
}

/* A first connection that fails is most likely a mistake. Later ones are tried again. */
static void lose(struct tuner_client *client, int rc, const struct error *err)
{
	struct watch *watch = CONTAINER_OF(client, struct watch, client);

	if (!watch->rc && (!watch->was_connected || rc == -EACCES || rc == -EINVAL)) {
		watch->rc = rc;
		watch->failure = *err;
	} else if (watch->live) {
		live_set_status(watch->live, "Reconnecting: %s", err->message);
	} else if (watch->connected) {
		struct error warning = {0};

		error_say(&warning, 0, "%s; reconnecting", err->message);
		error_print(&warning);
	}
	watch->connected = false;
	watch->lost = true;
}

static void take_bytes(struct tuner_client *client, const uint8_t *bytes, size_t size_bytes)
{
	struct watch *watch = CONTAINER_OF(client, struct watch, client);
	struct error cause = {0}, err = {0};

	if (watch->lost)
		return;
	if (!watch->was_connected && !watch->live)
		board_print_heading(stdout);
	watch->connected = watch->was_connected = true;
	if (board_feed(watch->board, bytes, size_bytes, &cause) < 0) {
		error_say(&err, 0, "cannot read the stream of %s: %s", watch->address,
			  cause.message);
		lose(client, -EINVAL, &err);
	}
	if (fflush(stdout) != 0)
		stop_wanted = true;
}

static void disconnect(struct watch *watch)
{
	if (watch->live)
		live_update(watch->live, NULL, NULL);
	tuner_free(MOVE(watch->tuner));
	board_free(MOVE(watch->board));
	watch->connected = watch->lost = false;
	watch->retry_ns = monotonic_ns() + RETRY_NS;
}

static void reconnect(struct watch *watch)
{
	struct error err = {0};

	watch->board = board_new(&watch->choice, watch->live ? NULL : stdout);
	int rc = tuner_open(watch->base, watch->address, watch->token, &watch->client,
			    &watch->tuner, &err);
	if (rc < 0)
		lose(&watch->client, rc, &err);
}

static void redraw(struct watch *watch)
{
	AUTO(tally_free) struct tally *tally = tally_new();
	size_t count = board_add_recent(watch->board, tally);

	watch->redraw_ns = monotonic_ns() + SECOND;
	if (!count) {
		live_update(watch->live, NULL, NULL);
		live_set_status(watch->live, "Waiting for a job at %s", watch->address);
		return;
	}
	live_update(watch->live, board_catalog(watch->board), tally);
	live_set_status(watch->live, "The last minute of %zu %s", count,
			count == 1 ? "process" : "processes");
}

static void follow(struct watch *watch)
{
	const struct timeval slice = {.tv_usec = LIVE_POLL_MS * MILLISECOND / MICROSECOND};

	while (!stop_wanted && !watch->rc && (!watch->live || live_poll(watch->live))) {
		if (watch->lost || (watch->board && board_is_worn(watch->board)))
			disconnect(watch);
		if (!watch->board && monotonic_ns() >= watch->retry_ns)
			reconnect(watch);
		if (watch->live && watch->connected && monotonic_ns() >= watch->redraw_ns)
			redraw(watch);
		event_base_loopexit(watch->base, &slice);
		event_base_dispatch(watch->base);
	}
}

/* Each failure is told once, in our own words. */
static void ignore_log(UNUSED int severity, UNUSED const char *message)
{
}

static int watch_node(struct watch *watch)
{
	signal(SIGINT, ask_to_stop);
	signal(SIGTERM, ask_to_stop);
	signal(SIGHUP, ask_to_stop);
	event_set_log_callback(ignore_log);
	watch->base = event_base_new();
	if (!watch->base) {
		error_set(&watch->failure, -errno, "cannot make an event loop");
		return command_fail(&watch->failure);
	}
	watch->live = live_open(NULL);
	if (watch->live)
		live_set_status(watch->live, "Connecting to %s", watch->address);
	follow(watch);
	disconnect(watch);
	live_close(watch->live);
	event_base_free(watch->base);
	return watch->rc ? command_fail(&watch->failure) : 0;
}

/* Never from the command line, which every user of the host can read. */
static int read_token(const char *path, char **ret_token, struct error *err)
{
	const char *given = getenv("GPUSAMPD_TOKEN");
	char *token = path ? procfs_read(AT_FDCWD, path, NULL) : given ? xstrdup(given) : NULL;

	if (path && !token)
		return error_hint(err, error_set(err, -errno, "cannot read %s", path),
				  "the token is in the file 'token' in the service's state folder");
	if (token)
		token[strcspn(token, " \t\r\n")] = '\0';
	*ret_token = token;
	return 0;
}

static int run(int argc, char **argv)
{
	static const struct option long_options[] = {{"job", required_argument, NULL, 'j'},
						     {"user", required_argument, NULL, 'u'},
						     {"token-file", required_argument, NULL, 't'},
						     {"help", no_argument, NULL, 'h'},
						     {0}};
	struct watch watch = {.client = {take_bytes, lose}};
	const char *token_path = NULL;

	for (int option; (option = getopt_long(argc, argv, ":h", long_options, NULL)) != -1;) {
		if (option == 'j')
			watch.choice.job = optarg;
		else if (option == 'u')
			watch.choice.user = optarg;
		else if (option == 't')
			token_path = optarg;
		else if (option == 'h')
			return command_help(&watch_command);
		else
			return command_bad_option(&watch_command, option, argv);
	}
	if (argc - optind > 1)
		return command_misuse(&watch_command, "watch takes one socket or URL");
	watch.address = optind < argc ? argv[optind] : request_socket_path();
	if (read_token(token_path, &watch.token, &watch.failure) < 0)
		return command_fail(&watch.failure);

	int status = watch_node(&watch);
	free(watch.token);
	return status;
}

const struct command watch_command = {
	.name = "watch",
	.summary = "show the jobs of a node that runs the service, live",
	.help = "Examples:\n"
		"  gpusampd watch                                      your own jobs on this node\n"
		"  gpusampd watch --job 81723                          one Slurm job, or one PID\n"
		"  gpusampd watch http://node7:9747 --token-file token   every job on another node\n"
		"\n"
		"Usage: gpusampd watch [SOCKET|URL] [OPTION...]\n"
		"\n"
		"On a terminal it shows the last minute of the jobs together. In a pipe it prints a line\n"
		"for each process every second. It reconnects if the service goes away. The default\n"
		"socket is $GPUSAMPD_SOCKET, or else " CONFIG_DEFAULT_SOCKET ".\n"
		"\n"
		"Options:\n"
		"  --job ID            only this Slurm job or PID\n"
		"  --user NAME         only this user's jobs\n"
		"  --token-file FILE   holds the token that a URL needs (default: $GPUSAMPD_TOKEN)\n",
	.run = run,
};
