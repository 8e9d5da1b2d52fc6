/* SPDX-License-Identifier: Apache-2.0 */
/* A report's lines set into their recorded source: the Annotation of proto/views.proto. */
#pragma once

#include <stdio.h>
#include <views.pb-c.h>

#include "daemon/model/catalog.h"

/*
 * Takes the files that have figures or, if @wanted is not NULL, the recorded files whose paths end
 * most like it. There may be none. Borrows from @report, and from @catalog, which it was made from.
 */
Gpusampd__Annotation *annotation_new(const Gpusampd__Report *report, const struct catalog *catalog,
				     const char *wanted);
void annotation_free(Gpusampd__Annotation *annotation);
DEFINE_AUTO(Gpusampd__Annotation, annotation_free)

/* The most of a line's blocked, device, idle-causing and host time. */
int64_t annotation_weight_ns(const Gpusampd__Line *line);

/* Without @whole_files, only the functions that took time. */
void annotation_print(FILE *out, const Gpusampd__Annotation *annotation,
		      const Gpusampd__Report *report, bool whole_files);
