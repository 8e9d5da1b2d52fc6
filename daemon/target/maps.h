/* SPDX-License-Identifier: Apache-2.0 */
/* A snapshot of what a process has mapped. */
#pragma once

#include "daemon/base/vec.h"
#include "daemon/target/target.h"

struct mapping {
	uint64_t start, end, offset;
	uint64_t device, inode; /* the inode is 0 for anonymous memory */
	bool readable, writable, executable, shared;
	bool deleted;
	/*
	 * Without " (deleted)": "/usr/lib/libc.so.6", "/memfd:NAME", "[stack]" or "". Only a label:
	 * the file may be gone, replaced or in another mount namespace. Use maps_open_file().
	 */
	const char *path;
};

struct maps {
	VEC(struct mapping) mappings; /* by address */
	char *text;		      /* private */
};

int maps_read(const struct target *target, struct maps **ret_maps, struct error *err);
void maps_free(struct maps *maps);
DEFINE_AUTO(struct maps, maps_free)

/* The last part of the path. */
const char *mapping_name(const struct mapping *mapping);

static inline bool mapping_same_file(const struct mapping *a, const struct mapping *b)
{
	return a->inode && a->inode == b->inode && a->device == b->device;
}

/* The mapping that holds @address, or NULL. */
const struct mapping *maps_at(const struct maps *maps, uint64_t address);

/*
 * The first mapping of the next program or library after @previous, which is NULL at first. That
 * is a file mapped from offset 0 with code in it. NULL at the end.
 */
const struct mapping *maps_next_image(const struct maps *maps, const struct mapping *previous);

/* The first image whose mapping_name() starts with @prefix ("libcuda.so"), or NULL. */
const struct mapping *maps_find_image(const struct maps *maps, const char *prefix);

/* Opens the very file behind @mapping for reading. Returns a descriptor or negative errno. */
int maps_open_file(const struct target *target, const struct mapping *mapping);
