/* SPDX-License-Identifier: Apache-2.0 */
/* Reaching the service on this node, and the lines of daemon/service/control.h. */
#pragma once

#include "daemon/base/error.h"

/* $GPUSAMPD_SOCKET, or the default. */
const char *request_socket_path(void);

/* Returns a blocking descriptor, or a negative errno: -ECONNREFUSED if no service is there. */
int request_connect(const char *path, struct error *err);

/* Sends a request and reads the first answer. Returns the descriptor, or as above. */
int request_send(const char *line, struct error *err);

/* Reads one line without its end, and nothing after it. */
int request_read_line(int fd, char *line, size_t room_bytes, struct error *err);

/* Returns 0 for "ok", or a negative errno with the service's reason. */
int request_read_answer(int fd, struct error *err);

/* Says that the service went away in the middle. Returns -ECONNRESET. */
int request_explain_loss(struct error *err);
