/* SPDX-License-Identifier: Apache-2.0 */
/* Any bytes as a profiler trace, compressed or not, through the analysis. */
#include "cli/trace/trace.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
	AUTO(catalog_free) struct catalog *catalog = catalog_new();
	AUTO(input_free) struct input *input = input_from_memory("trace", bytes, size_bytes);
	struct checked_analysis *checked = checked_analysis_new(catalog);
	struct error err = {0};

	trace_recognise(bytes, size_bytes);
	if (trace_read(input, catalog, &checked->sink, &err) != 0)
		assert(err.message[0] && err.hint[0]);
	checked_analysis_end(checked);
	return 0;
}
