/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/cfi.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

#define DWARF_RBP 6
#define DWARF_RSP 7
#define DWARF_RETURN_ADDRESS 16

#define SEGMENT_LIMIT 32
#define ENTRIES_LIMIT_BYTES 16384

/* .eh_frame_hdr as every linker writes it. Sorted pairs of a function and its entry follow. */
struct index_header {
	uint8_t version, pointer_encoding, count_encoding, table_encoding;
	int32_t entries;
	uint32_t count;
};

/* An ELF file whose .eh_frame is one function's entry (FDE), after the common part (CIE). */
struct small_file {
	Elf64_Ehdr header;
	Elf64_Shdr sections[3];
	char names[16];
	char entries[ENTRIES_LIMIT_BYTES];
};

static uint64_t find_index(const struct target *target, uint64_t image_start)
{
	Elf64_Ehdr header;
	Elf64_Phdr segments[SEGMENT_LIMIT];
	uint64_t bias = 0, index = 0;

	if (target_read(target, image_start, &header, sizeof(header)) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phnum > SEGMENT_LIMIT ||
	    target_read(target, image_start + header.e_phoff, segments,
			header.e_phnum * sizeof(*segments)))
		return 0;
	for (int n = 0; n < header.e_phnum; n++) {
		if (segments[n].p_type == PT_LOAD && !segments[n].p_offset)
			bias = image_start - segments[n].p_vaddr;
		if (segments[n].p_type == PT_GNU_EH_FRAME)
			index = segments[n].p_vaddr;
	}
	return index ? bias + index : 0;
}

/* The entry of the last function that starts at or before @ip, or 0. */
static uint64_t find_entry(const struct target *target, uint64_t index, uint64_t ip)
{
	struct index_header header;
	uint64_t entry = 0;

	if (!index || target_read(target, index, &header, sizeof(header)) || header.version != 1 ||
	    header.count_encoding != DW_EH_PE_udata4 ||
	    header.table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
		return 0;
	for (uint64_t low = 0, high = header.count; low < high;) {
		uint64_t middle = (low + high) / 2;
		int32_t pair[2];

		if (target_read(target, index + sizeof(header) + middle * 8, pair, sizeof(pair)))
			return 0;
		if (index + pair[0] <= ip) {
			entry = index + pair[1];
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return entry;
}

/* Each part starts with its length, and an entry goes on with its distance from the common part. */
static bool fill_file(const struct target *target, uint64_t entry, struct small_file *file)
{
	uint32_t start[2], common_length;

	if (!entry || target_read(target, entry, start, sizeof(start)) ||
	    target_read(target, entry + 4 - start[1], &common_length, sizeof(common_length)))
		return false;

	uint64_t common_bytes = 4ULL + common_length, entry_bytes = 4ULL + start[0];
	uint32_t distance = common_bytes + 4;

	if (entry_bytes < 8 || common_bytes + entry_bytes > sizeof(file->entries) ||
	    target_read(target, entry + 4 - start[1], file->entries, common_bytes) ||
	    target_read(target, entry, file->entries + common_bytes, entry_bytes))
		return false;
	memcpy(file->entries + distance, &distance, sizeof(distance));
	file->header = (Elf64_Ehdr){
		.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB,
			    EV_CURRENT},
		.e_type = ET_DYN,
		.e_machine = EM_X86_64,
		.e_version = EV_CURRENT,
		.e_shoff = offsetof(struct small_file, sections),
		.e_ehsize = sizeof(Elf64_Ehdr),
		.e_shentsize = sizeof(Elf64_Shdr),
		.e_shnum = ARRAY_SIZE(file->sections),
		.e_shstrndx = 1,
	};
	memcpy(file->names, "\0.eh_frame", sizeof("\0.eh_frame"));
	file->sections[1] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
					 .sh_offset = offsetof(struct small_file, names),
					 .sh_size = sizeof(file->names)};
	/* The entry keeps its address, since it gives the function's relative to its own. */
	file->sections[2] = (Elf64_Shdr){.sh_name = 1,
					 .sh_type = SHT_PROGBITS,
					 .sh_addr = entry - common_bytes,
					 .sh_offset = offsetof(struct small_file, entries),
					 .sh_size = common_bytes + entry_bytes};
	return true;
}

static enum cfi_base read_base(Dwarf_Frame *frame, int32_t *ret_offset)
{
	Dwarf_Op spare[3], *ops;
	size_t count;

	if (dwarf_frame_register(frame, DWARF_RETURN_ADDRESS, spare, &ops, &count))
		return CFI_UNKNOWN;
	if (!count)
		return CFI_OUTERMOST;
	if (dwarf_frame_cfa(frame, &ops, &count))
		return CFI_UNKNOWN;
	if (count == 2 && ops[0].atom == DW_OP_breg0 + DWARF_RBP && ops[1].atom == DW_OP_deref) {
		*ret_offset = ops[0].number;
		return CFI_AT_FRAME_POINTER;
	}
	if (count != 1 || ops[0].atom != DW_OP_bregx)
		return CFI_UNKNOWN;
	*ret_offset = ops[0].number2;
	if (ops[0].number == DWARF_RSP)
		return CFI_SP;
	return ops[0].number == DWARF_RBP ? CFI_FRAME_POINTER : CFI_UNKNOWN;
}

static enum cfi_saved read_saved(Dwarf_Frame *frame, int16_t *ret_offset)
{
	Dwarf_Op spare[3], *ops;
	size_t count;

	if (dwarf_frame_register(frame, DWARF_RBP, spare, &ops, &count) || !count)
		return CFI_UNCHANGED;

	const Dwarf_Op *last = &ops[count - 1];

	*ret_offset = last->number;
	if (last->atom == DW_OP_plus_uconst)
		return CFI_FROM_BASE;
	return last->atom == DW_OP_breg0 + DWARF_RBP ? CFI_FROM_FRAME_POINTER : CFI_UNCHANGED;
}

struct cfi_rule cfi_find(const struct target *target, uint64_t image_start, uint64_t ip)
{
	struct cfi_rule rule = {0};
	struct small_file file = {0};

	if (!fill_file(target, find_entry(target, find_index(target, image_start), ip), &file))
		return rule;
	elf_version(EV_CURRENT);

	Elf *elf = elf_memory((char *)&file, sizeof(file));
	Dwarf_CFI *tables = elf ? dwarf_getcfi_elf(elf) : NULL;
	AUTO_FREE Dwarf_Frame *frame = NULL;

	if (tables && !dwarf_cfi_addrframe(tables, ip, &frame)) {
		rule.base = read_base(frame, &rule.base_offset);
		rule.saved = read_saved(frame, &rule.saved_offset);
	}
	dwarf_cfi_end(tables);
	elf_end(elf);
	return rule;
}
