/* SPDX-License-Identifier: Apache-2.0 */
/* Finds the Python processes that use CUDA and that the settings choose. It only ever reads. */
#pragma once

#include "daemon/base/map.h"
#include "daemon/service/config.h"

/* What a job asks for with its GPUSAMPD_SERVICE variable. */
enum wish {
	WISH_NONE,
	WISH_OFF,
	WISH_ON,
	WISH_NO_INJECT,
	WISH_FULL,
};

/* A zeroed one has seen nothing. */
struct discovery {
	struct map marks;     /* by PID: how the process looked when it was last passed over */
	struct map cpu_times; /* by PID: how long it had run by then */
	uint64_t scans;
};

/* Embed it, and get back with CONTAINER_OF(). */
struct discovery_client {
	bool (*has)(struct discovery_client *client, pid_t pid);
	/* Takes over @target. A process that it does not keep is offered again by the next scan. */
	void (*found)(struct discovery_client *client, struct target *target,
		      const struct identity *identity);
};

void discovery_scan(struct discovery *discovery, const struct config *config,
		    struct discovery_client *client);

/* Has the next scan look at every process again. Also releases its memory. */
void discovery_forget(struct discovery *discovery);

enum wish discovery_wish(const struct target *target);

/* Whether the rules and the process's own wish let it be recorded. */
bool discovery_chooses(const struct config *config, const struct target *target,
		       const struct identity *identity);
