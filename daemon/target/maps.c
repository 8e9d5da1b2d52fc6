// SPDX-License-Identifier: Apache-2.0
#include "daemon/target/maps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "daemon/base/text.h"
#include "daemon/target/procfs.h"

#define DELETED " (deleted)"

/* "START-END rwxp OFFSET MAJOR:MINOR INODE   PATH". A job has thousands, so no sscanf(). */
static bool parse_line(char *line, struct mapping *mapping)
{
	mapping->start = strtoull(line, &line, 16);
	if (*line != '-')
		return false;
	mapping->end = strtoull(line + 1, &line, 16);
	if (strnlen(line, 6) < 6)
		return false;
	mapping->readable = line[1] == 'r';
	mapping->writable = line[2] == 'w';
	mapping->executable = line[3] == 'x';
	mapping->shared = line[4] == 's';
	mapping->offset = strtoull(line + 5, &line, 16);
	unsigned int major = strtoul(line, &line, 16);
	if (*line != ':')
		return false;
	unsigned int minor = strtoul(line + 1, &line, 16);
	mapping->device = makedev(major, minor);
	mapping->inode = strtoull(line, &line, 10);

	line += strspn(line, " ");
	mapping->deleted = text_ends_with(line, DELETED);
	if (mapping->deleted)
		line[strlen(line) - strlen(DELETED)] = '\0';
	mapping->path = line;
	return true;
}

int maps_read(const struct target *target, struct maps **ret_maps, struct error *err)
{
	AUTO(maps_free) struct maps *maps = xcalloc(1, sizeof(*maps));

	maps->text = target_read_proc(target, "maps", NULL);
	if (!maps->text && (errno == EACCES || errno == EPERM))
		return target_explain_denial(target, "inspect", err);
	if (!maps->text && (errno == ENOENT || errno == ESRCH))
		return error_say(err, -ESRCH, "process %d has exited", target_pid(target));
	if (!maps->text)
		return error_set(err, -errno, "cannot read /proc/%d/maps", target_pid(target));

	for (char *rest = maps->text, *line; (line = strsep(&rest, "\n"));) {
		struct mapping mapping;
		if (!parse_line(line, &mapping))
			continue;
		/* The file is read in pieces, and a mapping that grew in between comes again. */
		while (maps->mappings.count && vec_last(&maps->mappings)->end > mapping.start)
			maps->mappings.count--;
		vec_push(&maps->mappings, mapping);
	}
	if (!maps->mappings.count)
		return error_say(err, -ESRCH, "process %d has exited, or is part of the kernel",
				 target_pid(target));
	*ret_maps = MOVE(maps);
	return 0;
}

void maps_free(struct maps *maps)
{
	if (!maps)
		return;
	vec_free(&maps->mappings);
	free(maps->text);
	free(maps);
}

const char *mapping_name(const struct mapping *mapping)
{
	const char *slash = strrchr(mapping->path, '/');

	return slash ? slash + 1 : mapping->path;
}

static int compare_address(const void *key, const void *item)
{
	uint64_t address = *(const uint64_t *)key;
	const struct mapping *mapping = item;

	return address < mapping->start ? -1 : address >= mapping->end;
}

const struct mapping *maps_at(const struct maps *maps, uint64_t address)
{
	return bsearch(&address, maps->mappings.items, maps->mappings.count, sizeof(struct mapping),
		       compare_address);
}

/* Whether @mapping is a later segment of the image that the mapping before it belongs to. */
static bool continues_image(const struct maps *maps, const struct mapping *mapping)
{
	if (mapping == maps->mappings.items || !mapping_same_file(mapping - 1, mapping))
		return false;

	/* In a small library from lld, several segments begin in the first page of the file. */
	const struct mapping *before = mapping - 1;
	return mapping->offset ||
	       (!before->offset && before->end - before->start == (uint64_t)getpagesize());
}

const struct mapping *maps_next_image(const struct maps *maps, const struct mapping *previous)
{
	const struct mapping *end = maps->mappings.items + maps->mappings.count;

	for (const struct mapping *first = previous ? previous + 1 : maps->mappings.items;
	     first < end; first++) {
		if (!first->inode || first->offset || continues_image(maps, first))
			continue;

		const struct mapping *part = first;
		while (!part->executable && part + 1 < end && continues_image(maps, part + 1))
			part++;
		if (part->executable)
			return first;
	}
	return NULL;
}

const struct mapping *maps_find_image(const struct maps *maps, const char *prefix)
{
	const struct mapping *image = NULL;

	do
		image = maps_next_image(maps, image);
	while (image && !text_starts_with(mapping_name(image), prefix));
	return image;
}

/* Takes over @path_fd. Devices are not compared: overlayfs and btrfs give maps a different one. */
static int open_if_mapped(int path_fd, const struct mapping *mapping)
{
	AUTO_CLOSE int owned = path_fd;
	struct stat status;

	if (path_fd < 0)
		return path_fd;
	if (fstat(path_fd, &status) < 0 || status.st_ino != mapping->inode)
		return -ESTALE;
	return procfs_reopen_regular(path_fd, O_RDONLY);
}

int maps_open_file(const struct target *target, const struct mapping *mapping)
{
	if (!mapping->inode)
		return -ENOENT;

	/* Always the right file, but only for those with CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
	 */
	AUTO_CLOSE int path_fd = target_open_proc(target, O_PATH, "map_files/%" PRIx64 "-%" PRIx64,
						  mapping->start, mapping->end);
	if (path_fd >= 0)
		return procfs_reopen_regular(path_fd, O_RDONLY);

	int fd = open_if_mapped(target_open_proc(target, O_PATH, "exe"), mapping);
	if (fd >= 0)
		return fd;
	if (mapping->deleted)
		return -ENOENT;
	return open_if_mapped(target_open_proc(target, O_PATH, "root%s", mapping->path), mapping);
}
