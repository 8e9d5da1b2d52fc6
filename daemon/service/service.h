/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The service: it records a node's jobs as they come and go, and serves them on a socket and over
 * HTTP. All of it runs in one event loop, which never waits for a reader.
 */
#pragma once

#include <report.pb-c.h>
#include <stdio.h>

#include "daemon/base/error.h"
#include "daemon/model/catalog.h"

struct service_views {
	void (*html)(FILE *out, const Gpusampd__Report *report, const struct catalog *catalog);
	/* @measure, which may be NULL, is the sample type that viewers open with. */
	void (*pprof)(FILE *out, const Gpusampd__Report *report, const char *measure,
		      bool lines_in_names);
};

/* A path or address that is not NULL wins over the configuration's. */
struct service_options {
	const char *config_path;
	const char *socket, *listen, *state_dir;
	struct service_views views;
};

/* Serves until SIGTERM or SIGINT, and reloads on SIGHUP. Fails only if it cannot start. */
int service_run(const struct service_options *options, struct error *err);
