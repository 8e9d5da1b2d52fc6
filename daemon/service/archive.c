// SPDX-License-Identifier: Apache-2.0
#include "daemon/service/archive.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "daemon/base/clock.h"
#include "daemon/target/procfs.h"

char *archive_folder(const char *state_dir)
{
	return xasprintf("%s/history", state_dir);
}

char *archive_path(const char *folder, uid_t owner, pid_t pid, int64_t start_ns)
{
	return xasprintf("%s/%u-%d-%" PRId64 ".gsp", folder, owner, pid, start_ns);
}

static bool parse_name(const char *name, struct archive_file *file)
{
	static const char endings[] = "--.";
	int64_t numbers[3];

	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		size_t digits = strspn(name, "0123456789");

		if (!digits || name[digits] != endings[i])
			return false;
		numbers[i] = strtoll(name, NULL, 10);
		name += digits + 1;
	}
	file->owner = numbers[0];
	file->start_ns = numbers[2];
	return !strcmp(name, "gsp");
}

static int by_age(const void *a, const void *b)
{
	return COMPARE(((const struct archive_file *)a)->written_ns,
		       ((const struct archive_file *)b)->written_ns);
}

int archive_list(struct archive *archive, const char *folder, int64_t since_ns, int64_t until_ns)
{
	AUTO(procfs_close) DIR *list = opendir(folder);

	if (!list)
		return -errno;
	for (const struct dirent *entry; (entry = readdir(list));) {
		struct archive_file file;
		struct stat status;

		if (!parse_name(entry->d_name, &file) ||
		    fstatat(dirfd(list), entry->d_name, &status, 0) < 0 || !S_ISREG(status.st_mode))
			continue;
		file.written_ns = status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec;
		file.size_bytes = status.st_size;
		if (file.written_ns + SECOND < since_ns || file.start_ns > until_ns)
			continue;
		file.path = xasprintf("%s/%s", folder, entry->d_name);
		vec_push(&archive->files, file);
	}
	vec_sort(&archive->files, by_age);
	return 0;
}

void archive_free(struct archive *archive)
{
	vec_foreach(file, &archive->files)
		free(file->path);
	vec_free(&archive->files);
}
