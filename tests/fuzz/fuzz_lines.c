/* SPDX-License-Identifier: Apache-2.0 */
/* Any bytes as a first line, an offset and a line table, in each of CPython's three formats. */
#include "daemon/python/lines.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size_bytes)
{
	struct {
		int32_t first_line;
		uint32_t offset;
	} head;

	if (size_bytes < sizeof(head))
		return 0;
	memcpy(&head, bytes, sizeof(head));
	for (unsigned minor = 9; minor <= 11; minor++)
		python_line(minor, bytes + sizeof(head), size_bytes - sizeof(head), head.first_line,
			    head.offset);
	return 0;
}
