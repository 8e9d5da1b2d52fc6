/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The socket for requests, beside the stream's. It serves gpusampd's own commands, and is no stable
 * interface. A request is one line, and so is an answer: "ok", or "no\tMESSAGE\tHINT".
 *
 * history SINCE_NS UNTIL_NS
 *	After "ok", each file that the user may see, as a line with its size and then its bytes, and
 *	at the end the line "0".
 * attach DELAY_NS DURATION_NS INJECT MAX_OVERHEAD_PPM PID...
 *	One answer at once, and another when the window opens. Then a stream of events on
 *	CLOCK_MONOTONIC, until the window closes or the client shuts down its sending side.
 */
#pragma once

#include "daemon/service/node.h"

#define CONTROL_SUFFIX ".control"
#define CONTROL_PID_LIMIT 64

struct control;

int control_open(struct node *node, struct control **ret_control, struct error *err);

/* Also drops its clients. Accepts NULL. */
void control_close(struct control *control);

/* Call it every SESSION_POLL_MS. Returns whether any attachment is left. */
bool control_poll(struct control *control, bool stopping);

/* Whether that user is attaching, and so needs the agents of their jobs. */
bool control_is_attaching(const struct control *control, uid_t uid);
