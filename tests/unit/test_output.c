/* SPDX-License-Identifier: Apache-2.0 */
#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/record/output.h"

static bool still_holds(int fd, const char *text)
{
	char found[64] = "";

	return pread(fd, found, sizeof(found) - 1, 0) >= 0 && !strcmp(found, text);
}

Test(output, an_old_file_is_untouched_until_the_first_flush)
{
	static const char old[] = "an earlier recording";
	static const char record[4096];
	char path[] = "/tmp/gpusampd-output-XXXXXX";
	AUTO_CLOSE int fd = mkstemp(path);
	AUTO(output_free) struct output *output = NULL;

	cr_assert_eq(write(fd, old, strlen(old)), (ssize_t)strlen(old));
	cr_assert_eq(output_open(path, &output, NULL), 0);
	unlink(path);

	struct outlet *outlet = output_outlet(output);

	for (int i = 0; i < 1024; i++)
		outlet->write(outlet, record, sizeof(record));
	cr_assert(still_holds(fd, old));

	outlet->flush(outlet);
	cr_assert(!still_holds(fd, old));
	cr_assert_gt(lseek(fd, 0, SEEK_END), 0);
	cr_assert_eq(output_status(output, NULL), 0);
}
