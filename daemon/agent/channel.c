/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/agent/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/clock.h"

/* Kept free of other records, so that a full ring never hides a change of state. */
#define STATE_RESERVE_BYTES (64u << 10)
/* Far above the numbers in use: if the job closes it, no file of the job's soon takes its place. */
#define HIGH_DESCRIPTOR 768
#define HEARTBEAT_TIMEOUT_NS (10 * SECOND)
#define KNOWN_SETS (1 << 14)
#define KNOWN_WAYS 4

struct channel *channel;
_Atomic uint64_t channel_salt;

static int descriptor = -1;
static struct stat identity;
static _Alignas(64) _Atomic uint64_t known[KNOWN_SETS][KNOWN_WAYS];

/* glibc exports fstat() only from 2.33. */
static int describe(int fd, struct stat *ret_status)
{
	return (int)syscall(SYS_fstat, fd, ret_status);
}

static struct flock byte_lock(enum lock_byte byte)
{
	return (struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
}

static int make_file(void)
{
	struct rlimit limit;

	/* Going beyond this limit raises a signal that would end the job. */
	if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < sizeof(struct channel))
		return -EFBIG;

	AUTO_CLOSE int fd = memfd_create(CHANNEL_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct flock lock = byte_lock(LOCK_AGENT);

	/* The mapping keeps the lock held until the process ends or runs exec. */
	if (fd < 0 || fchmod(fd, 0600) < 0 || ftruncate(fd, sizeof(struct channel)) < 0 ||
	    fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
	    fcntl(fd, F_OFD_SETLK, &lock) < 0)
		return -errno;
	return MOVE_FD(fd);
}

int channel_open(void)
{
	AUTO_CLOSE int fd = make_file();
	if (fd < 0)
		return fd;

	void *memory = mmap(channel, sizeof(*channel), PROT_READ | PROT_WRITE,
			    MAP_SHARED | (channel ? MAP_FIXED : 0), fd, 0);
	if (memory == MAP_FAILED || describe(fd, &identity) < 0)
		return -errno;

	madvise(memory, sizeof(*channel), MADV_DONTFORK);
	channel = memory;
	channel->magic = CHANNEL_MAGIC;
	descriptor = MOVE_FD(fd);
	return 0;
}

int channel_descriptor(void)
{
	struct stat now;

	if (descriptor >= 0 && (describe(descriptor, &now) < 0 || now.st_ino != identity.st_ino ||
				now.st_dev != identity.st_dev))
		descriptor = -1;
	return descriptor;
}

void channel_move_aside(void)
{
	int low = channel_descriptor();
	int high = low >= 0 && low < HIGH_DESCRIPTOR ? fcntl(low, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR)
						     : -1;

	if (high < 0)
		return;
	/* The job may have closed it, and taken its number, during that wait. */
	if (channel_descriptor() == low)
		close(low);
	descriptor = high;
}

void channel_mend(void)
{
	if (channel_descriptor() < 0 && channel_open() == 0)
		channel_move_aside();
}

void channel_forget(void)
{
	if (channel_descriptor() >= 0)
		close(descriptor);
	descriptor = -1;
	channel = NULL;
}

bool channel_has_daemon(int64_t now_ns)
{
	static uint32_t heartbeat;
	static int64_t heartbeat_ns;
	struct flock lock = byte_lock(LOCK_DAEMON);

	if (heartbeat != channel->heartbeat) {
		heartbeat = channel->heartbeat;
		heartbeat_ns = now_ns;
	}
	if (channel_descriptor() >= 0 && fcntl(descriptor, F_OFD_GETLK, &lock) == 0)
		return lock.l_type != F_UNLCK;
	return heartbeat_ns && now_ns - heartbeat_ns < HEARTBEAT_TIMEOUT_NS;
}

void channel_wait(uint32_t request, int64_t timeout_ns)
{
	struct timespec timeout = {timeout_ns / SECOND, timeout_ns % SECOND};

	if (timeout_ns > 0)
		syscall(SYS_futex, &channel->request, FUTEX_WAIT, request, &timeout, NULL, 0);
}

void channel_wake(void)
{
	syscall(SYS_futex, &channel->request, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

bool channel_greet(uint32_t owner)
{
	struct record_hello hello = {.owner = owner};

	if (!channel_write(RECORD_HELLO, &hello, sizeof(hello)))
		return false;
	channel_salt = hash_mix(channel_salt, (uint64_t)monotonic_ns());
	return true;
}

static _Atomic uint64_t *set_of(uint64_t key)
{
	return known[(key >> 32) % KNOWN_SETS];
}

bool channel_knows(uint64_t key)
{
	_Atomic uint64_t *set = set_of(key);

	for (int way = 0; way < KNOWN_WAYS; way++)
		if (atomic_load_explicit(&set[way], memory_order_acquire) == key)
			return true;
	return false;
}

/* Threads that race here can only lose an entry, which is then defined again. */
void channel_remember(uint64_t key)
{
	_Atomic uint64_t *set = set_of(key);

	for (int way = KNOWN_WAYS - 1; way > 0; way--)
		atomic_store_explicit(&set[way], set[way - 1], memory_order_release);
	atomic_store_explicit(&set[0], key, memory_order_release);
}

static struct reservation reservation_at(uint64_t position, enum record_kind kind, uint32_t bytes)
{
	return (struct reservation){channel->ring + position % RING_BYTES + sizeof(uint64_t),
				    record_word(position, kind, bytes)};
}

struct reservation channel_reserve(enum record_kind kind, size_t body_bytes)
{
	uint32_t span = record_span(body_bytes);
	uint32_t room = RING_BYTES - (kind <= RECORD_STATE ? 0 : STATE_RESERVE_BYTES);
	uint64_t head = atomic_load_explicit(&channel->head, memory_order_relaxed);
	uint32_t skipped;

	do {
		uint64_t tail = atomic_load_explicit(&channel->tail, memory_order_acquire);
		uint32_t left = RING_BYTES - head % RING_BYTES;

		skipped = left < span ? left : 0;
		/* Signed, because a stale @head may be behind the tail. */
		if ((int64_t)(head + skipped + span - tail) > room)
			return (struct reservation){0};
	} while (!atomic_compare_exchange_weak(&channel->head, &head, head + skipped + span));

	if (skipped)
		channel_commit(reservation_at(head, RECORD_PADDING, skipped - sizeof(uint64_t)));
	__builtin_prefetch(channel->ring + (head + span + 128) % RING_BYTES, 1);
	return reservation_at(head + skipped, kind, body_bytes);
}

bool channel_write(enum record_kind kind, const void *body, size_t body_bytes)
{
	struct reservation reservation = channel_reserve(kind, body_bytes);

	if (!reservation.body) {
		channel_count(LOST_RECORDS, 1);
		return false;
	}
	memcpy(reservation.body, body, body_bytes);
	channel_commit(reservation);
	return true;
}

uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size_bytes)
{
	const uint8_t *at = bytes;
	uint64_t hash = hash_mix(seed, size_bytes);
	uint64_t word = 0;

	for (; size_bytes >= sizeof(word); at += sizeof(word), size_bytes -= sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		hash = hash_mix(hash, word);
	}
	memcpy(&word, at, size_bytes);
	return hash_mix(hash, word);
}
