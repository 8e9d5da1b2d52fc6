/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* All that the eBPF programs share with the daemon. Ids are those of the daemon's PID namespace. */
#pragma once

#include <stdint.h>

#include "daemon/python/frame.h"
#include "daemon/python/layout.h"

#define WATCHED_PROCESS_LIMIT 1024
#define WATCHED_THREAD_LIMIT 16384
#define NATIVE_STACK_BYTES 32768

/* The value of the map "processes", by PID. */
struct watched_process {
	struct python_layout layout;
	uint64_t interpreter; /* 0 after an exec() */
	uint64_t gil;
	uint64_t code_start, code_end;
	uint32_t slot;	 /* in the arrays of struct process_counters */
	uint32_t serial; /* differs each time that the entry is written */
};

/* In memory that both sides map. */
struct process_counters {
	/* Written by eBPF. The times are its own, in each kind of program. */
	uint64_t lost_records, tick_ns, switch_ns, probe_ns;
	uint32_t probe_window; /* written by the daemon: a new number each time, or 0 for off */
	uint32_t padding;
};

enum record_kind {
	RECORD_TICK = 1,
	RECORD_BLOCK,	/* left the CPU to wait; @values: system call (or -1), two arguments */
	RECORD_PREEMPT, /* left the CPU, but is ready to run */
	RECORD_WAKE,
	RECORD_RUN,
	RECORD_EXIT,
	RECORD_EXEC,
	RECORD_ENTER,  /* a probed call; @values: its third and fourth argument, return address */
	RECORD_RETURN, /* from a probed call */
	RECORD_NATIVE_STACK, /* precedes its tick; @values: the frame pointer, the bytes copied */
};

enum record_flag {
	RECORD_SAME_STACK = 1 << 0, /* as in the thread's last tick, block or preemption */
	RECORD_CUT = 1 << 1,
	RECORD_UNREADABLE = 1 << 2,
	RECORD_COLLECTING = 1 << 3,
	RECORD_IO_WAIT = 1 << 4,
	RECORD_FIRST_PROBED = 1 << 5, /* a native stack taken as the probes came on */
};

/* Followed by @depth frames, innermost first, or by NATIVE_STACK_BYTES from the page of @sp. */
struct record {
	uint8_t kind;
	uint8_t flags;
	uint16_t depth;
	uint32_t serial; /* of the process */
	uint32_t slot;
	uint32_t tid;
	uint64_t time_ns;
	uint64_t ip, sp; /* in user space */
	uint64_t values[3];
	char name[16]; /* the thread's, or empty */
};

_Static_assert(sizeof(struct watched_process) == 232, "shared with eBPF");
_Static_assert(sizeof(struct process_counters) == 40, "shared with eBPF");
_Static_assert(sizeof(struct record) == 80, "shared with eBPF");
