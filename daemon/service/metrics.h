/* SPDX-License-Identifier: Apache-2.0 */
/* The node in Prometheus's text format. docs/service.md lists the series. */
#pragma once

#include "daemon/service/node.h"

void metrics_write(FILE *out, struct node *node);
