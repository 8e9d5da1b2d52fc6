/* SPDX-License-Identifier: Apache-2.0 */
/*
 * All that the agent and the daemon share: one sealed memfd, which the agent makes and the daemon
 * opens through /proc/PID/fd. The kernel thus lets in the job's own user and root, and nobody else,
 * across any namespace. Each side holds a lock on one byte of the file for as long as it lives.
 *
 * The agent trusts the daemon's fields. The daemon trusts nothing here.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "daemon/python/frame.h"

#define CHANNEL_NAME "gpusampd-ring"
/* Its last byte is the protocol's version. */
#define CHANNEL_MAGIC UINT64_C(0x6770757361676e01)
#define AGENT_ENTRY "gpusampd_agent_start"
/* Names a file that is locked for as long as new processes should wait for a link. */
#define AGENT_RECORD_VARIABLE "GPUSAMPD_RECORDING"

#define RING_BYTES (8u << 20)
#define RECORD_LIMIT_BYTES (PYTHON_LINES_LIMIT + 4 * PYTHON_TEXT_LIMIT)
#define THREAD_SLOTS 1024
#define SCRATCH_BYTES 4096

enum lock_byte {
	LOCK_DAEMON,
	LOCK_AGENT
};

/* The low bits of a request. The rest count the requests. */
enum agent_mode {
	MODE_RELEASE,
	MODE_PAUSE,
	MODE_TRACE,
	MODE_MASK
};

enum agent_state {
	AGENT_IDLE,
	AGENT_WAITING,
	AGENT_ACTIVE,
	AGENT_STOPPING,
	AGENT_TAKEN,
	AGENT_FAILED,
	AGENT_STATES
};

enum agent_reason {
	REASON_NONE,
	REASON_NO_CUDA,
	REASON_NO_CUPTI,
	REASON_CUPTI_VERSION, /* the detail is the major version */
	REASON_CUPTI_ERROR,   /* the detail is CUPTI's result */
	REASON_CUPTI_FATAL,
	REASON_PYTHON,
	REASON_SUBSCRIBED,
	REASON_USED_BEFORE,
	REASON_TAKEN_OVER,
	REASONS
};

enum record_kind {
	RECORD_PADDING = 1,
	RECORD_HELLO,
	RECORD_STATE,
	RECORD_CLOCK,
	RECORD_DEVICE,
	RECORD_THREAD,
	RECORD_NAME,
	RECORD_CODE,
	RECORD_STACK,
	RECORD_CALL,
	RECORD_OPERATION,
	RECORD_LINK,
	RECORD_OVERHEAD,
	RECORD_SAMPLE,
	RECORD_KINDS
};

/*
 * A record is one word and a body, padded to 8 bytes, and never wraps. The word is written last. It
 * holds a tag of the record's position, so that what an earlier lap left is not taken for it.
 */
static inline uint32_t record_tag(uint64_t position)
{
	return (uint32_t)(position >> 3) ^ 0x9e3779b9;
}

static inline uint64_t record_word(uint64_t position, enum record_kind kind, uint32_t body_bytes)
{
	return (uint64_t)record_tag(position) << 32 | (uint32_t)kind << 24 | body_bytes;
}

static inline uint32_t record_span(uint32_t body_bytes)
{
	return sizeof(uint64_t) + ((body_bytes + 7) & ~7u);
}

/* What follows is for the daemon that wrote this @owner. Nothing is defined for it yet. */
struct record_hello {
	uint32_t owner;
	uint32_t padding;
};

struct record_state {
	int64_t time_ns;
	uint32_t state;
	uint32_t reason;
	uint32_t detail;
	uint32_t padding;
};

/* One moment on CLOCK_MONOTONIC and on CUPTI's clock, whose unit is not known. */
struct record_clock {
	int64_t time_ns;
	uint64_t ticks;
};

struct record_device {
	uint32_t index;
	uint8_t uuid[16];
	char name[108];
};

/* Thread ids are those of the job's own PID namespace. */
struct record_thread {
	uint32_t tid;
	uint32_t pthread; /* the low half of pthread_self(), which is what CUPTI reports */
	char name[16];
};

/*
 * Names and stacks go by a 64-bit hash, which is never 0. Each is defined before its
 * first use, and again whenever the agent has forgotten that it was.
 */
struct record_name {
	uint64_t key;
	char text[];
};

/* The data is the file's name, the function's name and the line table. */
struct record_code {
	uint64_t address;
	uint32_t tag;
	int32_t first_line;
	uint32_t file_bytes, name_bytes, table_bytes;
	uint8_t file_width, name_width; /* bytes a character */
	uint8_t python_minor;
	uint8_t padding;
	uint8_t data[];
};

struct record_stack {
	uint64_t key;
	uint32_t cut; /* whether outer frames are missing */
	uint32_t padding;
	struct python_frame frames[]; /* innermost first */
};

/* Other values of a stream are handles. */
enum stream_handle {
	STREAM_NONE,
	STREAM_LEGACY,
	STREAM_PER_THREAD
};

struct record_call {
	int64_t start_ns, end_ns;
	uint64_t stack;
	uint64_t stream;
	uint64_t argument; /* the event's handle in calls that take one, or else bytes */
	uint32_t tid;
	uint32_t context;
	uint32_t correlation, alias;
	uint16_t function; /* a row of calls.def */
	uint16_t flags;	   /* of enum event_flag */
	uint32_t padding;
};

/* The times of these three are on CUPTI's clock. */
struct record_operation {
	uint64_t start, end;
	uint64_t bytes;
	uint64_t name;
	uint32_t device, context, stream;
	uint32_t correlation, alias;
	uint16_t type, flags;
};

/* An id that CUPTI does not give. */
#define NO_ID UINT32_MAX

struct record_link {
	uint64_t time; /* 0 if CUPTI gave none */
	uint32_t correlation, context, stream, event;
};

struct record_overhead {
	uint64_t start, end;
	uint32_t thread; /* as record_thread's @pthread, or a thread id */
	uint32_t type;
	uint32_t correlation;
	uint32_t padding;
};

struct record_sample {
	int64_t time_ns;
	uint64_t stack;
	uint64_t period_ns;
	uint32_t tid;
	uint32_t state; /* a host_state */
};

/* The value of a slot's @open_ns while its thread is reading the clock. */
#define SLOT_OPENING 1

/* The call that a thread is in, which outlasts a kill. It is valid while @open_ns is a time. */
struct thread_slot {
	_Alignas(64) _Atomic uint32_t tid;
	_Atomic int64_t open_ns;
	struct record_call call;
};

enum channel_counter {
	LOST_RECORDS,
	LOST_BY_CUPTI,
	LOST_STACKS,
	COUNTERS
};

struct channel {
	/* Written by the agent. */
	_Atomic uint64_t magic;
	_Atomic uint32_t answered; /* the last request that it has carried out in full */
	_Atomic uint32_t slots_used;
	_Atomic uint64_t counters[COUNTERS];
	_Alignas(64) _Atomic uint64_t head;

	/* Written by the daemon. */
	_Alignas(64) _Atomic uint64_t tail;
	_Atomic uint32_t request; /* a futex */
	_Atomic uint32_t owner;	  /* one more for each link */
	_Atomic uint32_t heartbeat;
	_Atomic uint32_t beat; /* the row of calls.def to time during a pause, plus 1; or 0 */
	_Atomic int64_t poll_period_ns;

	struct thread_slot slots[THREAD_SLOTS];
	uint8_t scratch[SCRATCH_BYTES]; /* the agent's own */
	_Alignas(4096) uint8_t ring[RING_BYTES];
};

_Static_assert(sizeof(struct record_call) == 64, "a call is one cache line");
_Static_assert(sizeof(struct record_operation) == 56, "records have no hidden padding");
