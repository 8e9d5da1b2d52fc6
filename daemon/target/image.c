// SPDX-License-Identifier: Apache-2.0
#include "daemon/target/image.h"

#include <errno.h>
#include <libelf.h>

#define SEGMENT_LIMIT 128
#define DYNAMIC_LIMIT 1024
#define TABLE_LIMIT_BYTES (256 << 20)
#define VERSION_HIDDEN 0x8000

struct symbol_table {
	const Elf64_Sym *symbols;
	const Elf64_Versym *versions; /* one for each symbol, or NULL */
	size_t count;
	const char *names;
	size_t names_bytes;
};

struct image {
	uint64_t bias;
	Elf64_Phdr segments[SEGMENT_LIMIT];
	size_t segment_count;
	int fd;
	Elf *elf;
	struct symbol_table copied; /* out of the process, when there is no file */
};

/* Where the addresses in a dynamic section lead. */
struct dynamic {
	uint64_t symbols, versions, names, names_bytes, hash, gnu_hash;
};

static int read_file(const struct image *image, uint64_t offset, void *buffer, size_t size_bytes)
{
	return pread(image->fd, buffer, size_bytes, offset) == (ssize_t)size_bytes ? 0 : -EIO;
}

static int read_segments(struct image *image, const struct target *target,
			 const struct mapping *first)
{
	Elf64_Ehdr header;
	int rc = image->fd >= 0 ? read_file(image, 0, &header, sizeof(header))
				: target_read(target, first->start, &header, sizeof(header));
	if (rc < 0)
		return rc;
	if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
	    header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_phnum > SEGMENT_LIMIT)
		return -ENOEXEC;

	size_t size = header.e_phnum * sizeof(Elf64_Phdr);
	rc = image->fd >= 0
		     ? read_file(image, header.e_phoff, image->segments, size)
		     : target_read(target, first->start + header.e_phoff, image->segments, size);
	if (rc < 0)
		return rc;
	image->segment_count = header.e_phnum;

	/* The segment that this mapping shows, which patchelf may have moved from first place. */
	uint64_t page_mask = ~(uint64_t)(getpagesize() - 1);
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		if (segment->p_type == PT_LOAD &&
		    (segment->p_offset & page_mask) == first->offset) {
			image->bias = first->start - (segment->p_vaddr & page_mask);
			return 0;
		}
	}
	return -ENOEXEC;
}

static bool find_offset(const struct image *image, uint64_t linked_address, uint64_t *ret_offset)
{
	for (size_t i = 0; i < image->segment_count; i++) {
		const Elf64_Phdr *segment = &image->segments[i];
		if (segment->p_type == PT_LOAD &&
		    linked_address - segment->p_vaddr < segment->p_filesz) {
			*ret_offset = linked_address - segment->p_vaddr + segment->p_offset;
			return true;
		}
	}
	return false;
}

static void *copy_out(const struct target *target, uint64_t address, uint64_t size_bytes)
{
	if (!address || !size_bytes || size_bytes > TABLE_LIMIT_BYTES)
		return NULL;

	AUTO_FREE void *copy = xcalloc(size_bytes, 1);
	return target_read(target, address, copy, size_bytes) < 0 ? NULL : MOVE(copy);
}

static struct dynamic read_dynamic(const struct image *image, const struct target *target,
				   const Elf64_Phdr *segment)
{
	struct dynamic found = {0};
	size_t count = MIN(segment->p_memsz / sizeof(Elf64_Dyn), DYNAMIC_LIMIT);
	AUTO_FREE Elf64_Dyn *entries =
		copy_out(target, image->bias + segment->p_vaddr, count * sizeof(*entries));

	for (size_t i = 0; entries && i < count && entries[i].d_tag != DT_NULL; i++) {
		/* glibc's loader relocates these in place, and musl's does not. */
		uint64_t value = entries[i].d_un.d_val;
		uint64_t address = value < image->bias ? value + image->bias : value;

		if (entries[i].d_tag == DT_SYMTAB)
			found.symbols = address;
		else if (entries[i].d_tag == DT_VERSYM)
			found.versions = address;
		else if (entries[i].d_tag == DT_STRTAB)
			found.names = address;
		else if (entries[i].d_tag == DT_STRSZ)
			found.names_bytes = value;
		else if (entries[i].d_tag == DT_HASH)
			found.hash = address;
		else if (entries[i].d_tag == DT_GNU_HASH)
			found.gnu_hash = address;
	}
	return found;
}

/* Only the hash tables tell how many symbols there are. In GNU's, the last chain ends at the last.
 */
static size_t count_symbols(const struct target *target, const struct dynamic *dynamic)
{
	uint32_t head[4];
	if (dynamic->hash)
		return target_read(target, dynamic->hash, head, sizeof(head)) < 0 ? 0 : head[1];
	if (target_read(target, dynamic->gnu_hash, head, sizeof(head)) < 0)
		return 0;

	uint64_t bucket_count = head[0], first_hashed = head[1], filter_words = head[2];
	uint64_t buckets_at = dynamic->gnu_hash + sizeof(head) + filter_words * sizeof(uint64_t);
	AUTO_FREE uint32_t *buckets = copy_out(target, buckets_at, bucket_count * sizeof(*buckets));
	uint64_t last = 0;
	for (size_t i = 0; buckets && i < bucket_count; i++)
		last = MAX(last, buckets[i]);
	if (last < first_hashed)
		return 0;

	uint64_t chains_at = buckets_at + bucket_count * sizeof(*buckets);
	for (uint64_t limit = last + 4096; last < limit; last++) {
		uint32_t hash;
		if (target_read(target, chains_at + (last - first_hashed) * sizeof(hash), &hash,
				sizeof(hash)) < 0)
			break;
		if (hash & 1)
			return last + 1;
	}
	return 0;
}

static void copy_symbols(struct image *image, const struct target *target)
{
	struct dynamic dynamic = {0};
	for (size_t i = 0; i < image->segment_count; i++)
		if (image->segments[i].p_type == PT_DYNAMIC)
			dynamic = read_dynamic(image, target, &image->segments[i]);

	size_t count = count_symbols(target, &dynamic);
	image->copied = (struct symbol_table){
		.symbols = copy_out(target, dynamic.symbols, count * sizeof(Elf64_Sym)),
		.versions = copy_out(target, dynamic.versions, count * sizeof(Elf64_Versym)),
		.count = count,
		.names = copy_out(target, dynamic.names, dynamic.names_bytes),
		.names_bytes = dynamic.names_bytes,
	};
}

static const Elf_Data *section_data(Elf_Scn *section)
{
	const Elf64_Shdr *header = elf64_getshdr(section);
	if (!header || header->sh_size > TABLE_LIMIT_BYTES)
		return NULL;

	const Elf_Data *data = elf_getdata(section, NULL);
	return data && data->d_buf ? data : NULL;
}

static Elf_Scn *section_of_type(Elf *elf, uint32_t type)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		const Elf64_Shdr *header = elf64_getshdr(section);
		if (header && header->sh_type == type)
			return section;
	}
	return NULL;
}

/* libelf reads a section when it is first asked for, and keeps it. */
static struct symbol_table table_in_file(Elf *elf, uint32_t type)
{
	Elf_Scn *section = section_of_type(elf, type);
	const Elf_Data *symbols = section_data(section);
	const Elf_Data *names =
		symbols ? section_data(elf_getscn(elf, elf64_getshdr(section)->sh_link)) : NULL;
	if (!names)
		return (struct symbol_table){0};

	struct symbol_table table = {
		.symbols = symbols->d_buf,
		.count = symbols->d_size / sizeof(Elf64_Sym),
		.names = names->d_buf,
		.names_bytes = names->d_size,
	};
	const Elf_Data *versions = section_data(section_of_type(elf, SHT_GNU_versym));
	if (type == SHT_DYNSYM && versions &&
	    versions->d_size >= table.count * sizeof(Elf64_Versym))
		table.versions = versions->d_buf;
	return table;
}

/* The default version of a symbol, or failing that an older one. */
static const Elf64_Sym *table_find(struct symbol_table table, const char *name)
{
	size_t size = strlen(name) + 1;
	const Elf64_Sym *older = NULL;

	for (size_t i = 0; table.symbols && table.names && i < table.count; i++) {
		const Elf64_Sym *symbol = &table.symbols[i];
		if (symbol->st_shndx == SHN_UNDEF || symbol->st_shndx == SHN_ABS ||
		    symbol->st_name + size > table.names_bytes ||
		    memcmp(table.names + symbol->st_name, name, size) != 0)
			continue;
		if (!table.versions || !(table.versions[i] & VERSION_HIDDEN))
			return symbol;
		older = symbol;
	}
	return older;
}

int image_open(const struct target *target, const struct mapping *first, struct image **ret_image,
	       struct error *err)
{
	AUTO(image_free) struct image *image = xcalloc(1, sizeof(*image));
	int fd = maps_open_file(target, first);
	image->fd = MAX(fd, -1);

	int rc = read_segments(image, target, first);
	if (rc == -ENOEXEC)
		return error_say(err, rc, "%s is not a 64-bit program or library", first->path);
	if (rc == -EPERM)
		return target_explain_denial(target, "read the memory of", err);
	if (rc < 0)
		return error_set(err, rc, "cannot read %s of process %d", first->path,
				 target_pid(target));

	/* Not mapped: the job could then end us with SIGBUS, by cutting the file short. */
	elf_version(EV_CURRENT);
	if (image->fd >= 0)
		image->elf = elf_begin(image->fd, ELF_C_READ, NULL);
	if (!section_of_type(image->elf, SHT_DYNSYM))
		copy_symbols(image, target);
	*ret_image = MOVE(image);
	return 0;
}

void image_free(struct image *image)
{
	if (!image)
		return;
	elf_end(image->elf);
	close_auto(&image->fd);
	free((void *)image->copied.symbols);
	free((void *)image->copied.versions);
	free((void *)image->copied.names);
	free(image);
}

static struct symbol locate(const struct image *image, uint64_t linked_address, uint64_t size_bytes)
{
	struct symbol symbol = {.address = image->bias + linked_address, .size_bytes = size_bytes};

	find_offset(image, linked_address, &symbol.file_offset);
	return symbol;
}

int image_symbol(const struct image *image, const char *name, struct symbol *ret_symbol)
{
	const Elf64_Sym *found = table_find(image->copied, name);
	if (!found)
		found = table_find(table_in_file(image->elf, SHT_DYNSYM), name);
	if (!found)
		found = table_find(table_in_file(image->elf, SHT_SYMTAB), name);
	if (!found)
		return -ENOENT;

	if (ELF64_ST_TYPE(found->st_info) == STT_TLS)
		*ret_symbol = (struct symbol){found->st_value, found->st_size, 0};
	else
		*ret_symbol = locate(image, found->st_value, found->st_size);
	return 0;
}

uint64_t image_address(const struct image *image, const char *name)
{
	struct symbol symbol;

	return image_symbol(image, name, &symbol) < 0 ? 0 : symbol.address;
}

uint64_t image_bias(const struct image *image)
{
	return image->bias;
}

int image_fd(const struct image *image)
{
	return image->fd;
}

int image_section(const struct image *image, const char *name, struct symbol *ret_section)
{
	size_t names;
	if (elf_getshdrstrndx(image->elf, &names) < 0)
		return -ENOENT;

	for (Elf_Scn *section = NULL; (section = elf_nextscn(image->elf, section));) {
		const Elf64_Shdr *header = elf64_getshdr(section);
		const char *found = header ? elf_strptr(image->elf, names, header->sh_name) : NULL;
		if (found && !strcmp(found, name)) {
			*ret_section = locate(image, header->sh_addr, header->sh_size);
			return 0;
		}
	}
	return -ENOENT;
}

int image_read(const struct image *image, uint64_t address, void *buffer, size_t size_bytes)
{
	uint64_t offset;

	if (image->fd < 0 || !find_offset(image, address - image->bias, &offset))
		return -ENOENT;
	return read_file(image, offset, buffer, size_bytes);
}
