/* SPDX-License-Identifier: Apache-2.0 */
/* A session that the service runs for this user. The functions are those of session.h. */
#pragma once

#include "daemon/session/session.h"

struct remote;

/* Fails with -ECONNREFUSED if there is no service, and otherwise with the service's reason. */
int remote_start(const struct session_options *options, struct remote **ret_remote,
		 struct error *err);
void remote_free(struct remote *remote);

int remote_fd(const struct remote *remote);
enum session_state remote_poll(struct remote *remote);
void remote_stop(struct remote *remote);
const struct session_status *remote_status(const struct remote *remote);

/* Returns 1, with a warning in @err, if there was a window but the service went away in it. */
int remote_result(const struct remote *remote, struct error *err);
