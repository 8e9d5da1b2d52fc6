/* SPDX-License-Identifier: Apache-2.0 */
/* The service's settings, and the INI file that they come from. systemd/gpusampd.conf lists them.
 */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/error.h"
#include "daemon/service/rules.h"

#define CONFIG_DEFAULT_PATH "/etc/gpusampd/gpusampd.conf"
#define CONFIG_DEFAULT_SOCKET "/run/gpusampd/gpusampd.sock"
#define CONFIG_DEFAULT_STATE_DIR "/var/lib/gpusampd"
#define CONFIG_DEFAULT_LISTEN "127.0.0.1:9747"

struct config {
	char *socket, *state_dir, *listen;
	int64_t max_readers, reader_buffer_bytes, top_lines;

	struct rules include, exclude;
	bool opt_in;
	int64_t scan_every_ns, max_jobs;

	int64_t full_every_ns; /* 0 for never */
	int64_t full_for_ns;
	bool allow_injection;
	int64_t sample_rate_hz;
	double max_overhead; /* as in session_options */

	int64_t history_bytes, history_age_ns, write_every_ns;
};

/* With a NULL @path it reads the default file, which may be absent. An error names its line. */
int config_read(const char *path, struct config **ret_config, struct error *err);
void config_free(struct config *config);
DEFINE_AUTO(struct config, config_free)

/* Reads "127.0.0.1:9747" or "[::1]:9747". Returns the size of the address, or -EINVAL. */
int config_parse_address(const char *text, struct sockaddr_storage *ret_address);
