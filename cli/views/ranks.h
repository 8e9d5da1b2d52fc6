/* SPDX-License-Identifier: Apache-2.0 */
/* The text of `--by rank`: the ranks side by side, and what the straggler has beyond the others. */
#pragma once

#include <report.pb-c.h>

#include "cli/views/page.h"

/* Of more than @top ranks, it shows those with the least and the most time in NCCL. */
void ranks_print(const struct page *page, const Gpusampd__Report *report, size_t top);
