/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The symbols of a program or library that a process has loaded. They come from its file, or, if
 * that cannot be opened, from the dynamic section in the process's memory, which has only the
 * exported ones. An image keeps no pointer to the target or its maps. One thread at a time.
 */
#pragma once

#include "daemon/target/maps.h"

struct image;

struct symbol {
	uint64_t address; /* in the process */
	uint64_t size_bytes;
	uint64_t file_offset; /* for a uprobe; 0 if the symbol has no bytes in the file */
};

/* @first comes from maps_next_image() or maps_find_image(). -ENOEXEC if it is not 64-bit ELF. */
int image_open(const struct target *target, const struct mapping *first, struct image **ret_image,
	       struct error *err);
void image_free(struct image *image);
DEFINE_AUTO(struct image, image_free)

/*
 * Finds a defined function or object, in its default version, in .dynsym and then in .symtab.
 * Returns 0 or -ENOENT. For thread-local data, the address is the offset in the image's block.
 */
int image_symbol(const struct image *image, const char *name, struct symbol *ret_symbol);

/* The same as an address alone, or 0. */
uint64_t image_address(const struct image *image, const char *name);

/* What is added to an address in the file to give the address in the process. */
uint64_t image_bias(const struct image *image);

/* Borrowed: the open file, or -1 if there is none. A uprobe can name it as /proc/self/fd/N. */
int image_fd(const struct image *image);

/* Where a section (".PyRuntime") lies in the process. Needs the file. Returns 0 or -ENOENT. */
int image_section(const struct image *image, const char *name, struct symbol *ret_section);

/* Copies bytes of the file as it was linked, such as a constant's. Returns 0 or negative errno. */
int image_read(const struct image *image, uint64_t address, void *buffer, size_t size_bytes);
