/* SPDX-License-Identifier: Apache-2.0 */
/*
 * One table of a report as CSV (RFC 4180). The columns are the fields of the JSON report that some
 * row has, with a dot in the names of nested ones. Lists within a row are left out.
 */
#pragma once

#include <report.pb-c.h>
#include <stdio.h>

/* @name is the name of one of the report's lists, such as "lines". */
void csv_write(FILE *out, const Gpusampd__Report *report, const char *name);
