/* SPDX-License-Identifier: Apache-2.0 */
/* The Unix socket on which whoever connects gets the stream of the jobs that they may see. */
#pragma once

#include "daemon/service/node.h"

struct stream_socket;

int stream_socket_open(struct node *node, struct stream_socket **ret_socket, struct error *err);

/* Also drops its readers. Accepts NULL. */
void stream_socket_close(struct stream_socket *socket);
