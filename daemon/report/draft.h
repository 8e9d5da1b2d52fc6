/* SPDX-License-Identifier: Apache-2.0 */
/* A report while it is being made: what the files of this folder share. */
#pragma once

#include "daemon/analysis/border.h"
#include "daemon/base/clock.h"
#include "daemon/base/units.h"
#include "daemon/model/event.h"
#include "daemon/report/report.h"

#define CAUSE(name) GPUSAMPD__IDLE_TIME__CAUSE__##name
#define CAUSES (CAUSE(PROMPT) + 1)
/* Copies of at most this size are single values. */
#define SCALAR_BYTES 16

/* What a stack, a line or a function adds up. Only int64_t, so that they add as an array. */
struct figures {
	int64_t waits, blocked_ns, sync_ns, copy_ns, queue_full_ns, memory_ns;
	int64_t transfer_ns, round_trip_ns, reads, read_bytes, writes, written_bytes;
	int64_t launches, device_ns, caused_blocked_ns, caused_idle_ns, idle_ns[CAUSES];
	int64_t uploads, upload_bytes, downloads, download_bytes, pageable_bytes, pageable_ns;
	int64_t shape_kernels; /* launches of kernels that size a result by its data */
	int64_t cuda_call_ns, allocations, frees, allocator_ns;
	int64_t samples, cpu_ns, off_cpu_ns, host_ns, wall_ns;
	int64_t gil_ns, lock_ns, io_ns, sleep_ns, run_queue_ns;
	int64_t compilations, compiler_ns, loader_ns;
};

struct draft_line {
	Gpusampd__Line *row;
	uint32_t frame;
	struct figures figures;
	/* Its stacks with the most blocked time, and with the most time of any kind. */
	uint32_t waiting_stack, main_stack;
};

struct draft {
	const struct catalog *catalog;
	const Gpusampd__Summary *sum;
	struct border *border;
	Gpusampd__Report *report;

	/* What the levels that were reached can tell. */
	bool knows_waits, knows_device, knows_cpu, is_trace;
	/* Summed over processes: their covered time, and the part outside start-up and the like. */
	int64_t process_ns, steady_process_ns;
	/* The same for the devices that do the work, with what they did in it. */
	int64_t steady_ns, busy_ns, compute_ns, exposed_transfer_ns, idle_ns[CAUSES];
	int64_t start_up_until_ns;
	/* By line: whether it launches kernels, and whether it copies across the bus. */
	struct map launches_kernels, crosses_bus;
	bool gradients_cross_bus;

	VEC(struct figures) figures; /* for the stacks that have any */
	struct map figure_numbers;   /* by stack */
	VEC(uint32_t) stacks;	     /* in the order of @figures */
	struct figures total;
	VEC(struct draft_line) lines;
	struct map line_numbers;
	struct map short_names; /* by string */
};

/* Sets a number, and marks it as present. */
#define SET(message, field, value) ((message)->has_##field = true, (message)->field = (value))

/* Makes the message of a field that has one. */
#define NEW(draft, field, type) ((field) = draft_message(draft, &gpusampd__##type##__descriptor))

/* Adds a message to a repeated field, and gives it. */
#define APPEND(draft, message, field, type)                                                        \
	((__typeof__(*(message)->field))draft_append(                                              \
		draft, &(message)->field, &(message)->n_##field,                                   \
		draft_message(draft, &gpusampd__##type##__descriptor)))

/* Sorts a repeated field of messages by an int64 field, greatest first. Ties keep their order. */
#define SORT_BY(message, field, key)                                                               \
	draft_sort((void **)(message)->field, (message)->n_##field,                                \
		   offsetof(__typeof__(**(message)->field), key))

/* Sets the file, line, function and source of a message that has those. */
#define SET_PLACE(draft, message, frame)                                                           \
	do {                                                                                       \
		Gpusampd__Place place_ = draft_place(draft, frame);                                \
		(message)->file = place_.file;                                                     \
		SET(message, line, place_.line);                                                   \
		(message)->function = place_.function;                                             \
		(message)->source = place_.source;                                                 \
	} while (0)

/* draft.c. All memory from here belongs to the report. */
Gpusampd__Report *draft_new_report(void);
void *draft_message(struct draft *draft, const ProtobufCMessageDescriptor *type) ALLOCATES;
void *draft_append(struct draft *draft, void *items, size_t *count, void *item)
	__attribute__((returns_nonnull));
char *draft_keep(struct draft *draft, char *text);
char *draft_format(struct draft *draft, const char *format, ...) PRINTF_LIKE(2, 3);
void draft_note(struct draft *draft, char *note);
void draft_sort(void **rows, size_t count, size_t key_offset);
char *draft_text(const struct draft *draft, uint32_t string);
Gpusampd__Place draft_place(const struct draft *draft, uint32_t frame);
Gpusampd__Place *draft_new_place(struct draft *draft, uint32_t frame);
char *draft_place_name(struct draft *draft, uint32_t frame);
/* Adds @ns to the share called @name, which must outlive the report. */
#define ADD_SHARE(draft, message, field, name, ns)                                                 \
	draft_add_share(draft, &(message)->field, &(message)->n_##field, name, ns)
void draft_add_share(struct draft *draft, Gpusampd__Share ***shares, size_t *count,
		     const char *name, int64_t ns);

/* figures.c */
void figures_collect(struct draft *draft);
void figures_add(struct figures *to, const struct figures *from);
const struct figures *figures_of(const struct draft *draft, uint32_t stack);
/* Those of @stack and all that it calls. */
struct figures figures_below(const struct draft *draft, uint32_t stack);
/* Writes those that the level knows. */
void figures_write(struct draft *draft, const struct figures *figures, Gpusampd__Line *row);
const char *figures_cause_name(size_t cause);
uint32_t figures_cause_of(const struct draft *draft, const Gpusampd__IdleTime *idle);

/* The parts of the report, in the order in which they are made. */
void add_level(struct draft *draft);
void add_steps(struct draft *draft);
void add_processes(struct draft *draft);
void add_overhead(struct draft *draft);
void add_lines(struct draft *draft);
void add_kernels(struct draft *draft);
void add_operators(struct draft *draft);
void add_verdict(struct draft *draft);
void add_ranks(struct draft *draft);
void add_covered_steps(struct draft *draft);

void add_wait_findings(struct draft *draft);
void add_idle_findings(struct draft *draft);
void add_tree(struct draft *draft);
void add_stacks(struct draft *draft);

/* lines.c: the line that @stack is charged to. The pointer lasts until a new line is added. */
struct draft_line *line_of(struct draft *draft, uint32_t stack);

/* kernels.c: the short name of a kernel or a copy. */
const char *kernel_label(struct draft *draft, uint32_t name, enum operation_type type);

/* ranks.c: how long @line waited behind exposed communication, and the finding for that. */
int64_t collective_wait_ns(const struct draft *draft, const struct draft_line *line);
void add_collective_wait(struct draft *draft, const struct draft_line *line);

/* wait_findings.c */
Gpusampd__Finding *finding_new(struct draft *draft, const char *kind, uint32_t frame,
			       int64_t saving_ns, bool is_upper_bound);
/* Whether a frame of @stack has @file in its path and, unless it is NULL, @function in its name. */
bool stack_passes_through(const struct draft *draft, uint32_t stack, const char *file,
			  const char *function);
