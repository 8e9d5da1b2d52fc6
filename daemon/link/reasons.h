/* SPDX-License-Identifier: Apache-2.0 */
/* Why an agent is not tracing, in words. It sends only a number, so the job cannot choose them. */
#pragma once

#include "daemon/agent/protocol.h"

/* A clause with the cause and the remedy, which the caller frees. Empty for an unknown reason. */
char *reasons_explain(enum agent_reason reason, uint32_t detail);
