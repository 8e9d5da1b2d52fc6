// SPDX-License-Identifier: Apache-2.0
/* The parts of the service that need no process: its counters, settings and token. */
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>

#include "daemon/base/clock.h"
#include "daemon/service/access.h"
#include "daemon/service/config.h"
#include "daemon/service/counters.h"
#include "daemon/target/procfs.h"

/* One second in which line N, from 1 up, is blocked for @blocked_ms[N - 1]. */
static void add_second(struct counters *counters, const int *blocked_ms, size_t count)
{
	AUTO(tally_free) struct tally *tally = tally_new();

	for (uint32_t i = 0; i < count; i++)
		tally_row(tally, lines, 1, i + 1)->blocked_ns = blocked_ms[i] * MILLISECOND;
	counters_add(counters, &tally->sum, 2);
}

Test(service, the_costliest_lines_have_counters_and_the_rest_are_summed)
{
	struct counters counters = {0};

	add_second(&counters, (int[]){1, 300, 2, 200, 3}, 5);
	cr_assert_eq(counters.lines.count, 2);
	cr_assert_eq(counters.lines.items[0].frame, 2);
	cr_assert_eq(counters.lines.items[0].blocked_ns, 300 * MILLISECOND);
	cr_assert_eq(counters.lines.items[1].frame, 4);
	cr_assert_eq(counters.other.blocked_ns, 6 * MILLISECOND);
	counters_free(&counters);
}

Test(service, a_line_takes_a_place_only_if_it_is_far_costlier_and_starts_from_zero)
{
	struct counters counters = {0};

	add_second(&counters, (int[]){300, 100, 1}, 3);
	for (int i = 0; i < 100; i++)
		add_second(&counters, (int[]){300, 100, 150}, 3);
	cr_assert_eq(counters.lines.items[1].frame, 2);

	int64_t other_ns = 0;
	for (int i = 0; i < 100 && counters.lines.items[1].frame == 2; i++) {
		other_ns = counters.other.blocked_ns;
		add_second(&counters, (int[]){300, 10, 600}, 3);
	}
	cr_assert_eq(counters.lines.items[1].frame, 3);
	cr_assert_eq(counters.lines.items[1].blocked_ns, 600 * MILLISECOND);
	cr_assert_eq(counters.other.blocked_ns, other_ns + 10 * MILLISECOND);
	counters_free(&counters);
}

Test(service, the_shipped_configuration_shows_the_defaults)
{
	AUTO_FREE char *text = procfs_read(AT_FDCWD, "systemd/gpusampd.conf", NULL);
	AUTO(config_free) struct config *shown = NULL;
	AUTO(config_free) struct config *defaults = NULL;
	char path[] = "/tmp/gpusampd-conf-XXXXXX";
	AUTO_CLOSE int fd = mkstemp(path);
	struct error err = {0};

	cr_assert_not_null(text);
	for (char *at = text; (at = strstr(at, "\n#")); at++)
		if (at[2] != ' ')
			at[1] = ' ';
	cr_assert_gt(write(fd, text, strlen(text)), 0);
	int rc = config_read(path, &shown, &err);
	unlink(path);
	cr_assert_eq(rc, 0, "%s", err.message);
	cr_assert_eq(config_read("/dev/null", &defaults, &err), 0);

	cr_assert_str_eq(shown->socket, defaults->socket);
	cr_assert_str_eq(shown->state_dir, defaults->state_dir);
	cr_assert_str_eq(shown->listen, defaults->listen);
#define SAME(field) cr_assert_eq(shown->field, defaults->field)
	SAME(max_readers);
	SAME(reader_buffer_bytes);
	SAME(top_lines);
	SAME(opt_in);
	SAME(scan_every_ns);
	SAME(max_jobs);
	SAME(full_every_ns);
	SAME(max_overhead);
	SAME(full_for_ns);
	SAME(allow_injection);
	SAME(sample_rate_hz);
	SAME(history_bytes);
	SAME(history_age_ns);
	SAME(write_every_ns);
}

Test(service, addresses_are_numeric_and_have_a_port)
{
	static const char *const bad[] = {"",	      "9747",	     ":9747",	 "127.0.0.1:",
					  "node7:80", "[::1]:65536", "::1:9747", "127.0.0.1:8o"};
	struct sockaddr_storage address;

	cr_assert_gt(config_parse_address("localhost:0", &address), 0);
	cr_assert_eq(address.ss_family, AF_INET);
	cr_assert_gt(config_parse_address("[::1]:65535", &address), 0);
	cr_assert_eq(address.ss_family, AF_INET6);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		cr_assert_eq(config_parse_address(bad[i], &address), -EINVAL, "%s", bad[i]);
}

Test(service, only_the_whole_token_passes)
{
	cr_assert(access_has_token("bearer secret", "secret"));
	cr_assert(access_has_token("Basic OnNlY3JldA==", "secret")); /* ":secret" */
	cr_assert_not(access_has_token("Basic c2VjcmV0", "secret")); /* "secret" */
	cr_assert_not(access_has_token("Bearer secre", "secret"));
	cr_assert_not(access_has_token("Bearer secrets", "secret"));
	cr_assert_not(access_has_token("Basic ", "secret"));
	cr_assert_not(access_has_token("secret", "secret"));
	cr_assert_not(access_has_token(NULL, "secret"));
}
