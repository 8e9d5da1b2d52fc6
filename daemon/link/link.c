/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/link/link.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "daemon/base/clock.h"
#include "daemon/inject/inject.h"
#include "daemon/link/embedded.h"
#include "daemon/link/translator.h"
#include "daemon/target/tasks.h"

#define LIBRARY_NAME "gpusampd-agent"
/* A thread's store may be a little behind its reading of the clock. */
#define HORIZON_MARGIN_NS (100 * MICROSECOND)
/* Longer than the agent waits for queued work and for a call to leave CUPTI in. */
#define ANSWER_PATIENCE_NS (4 * SECOND)
/* Listing a job's threads takes long, and a job can name any number that it does not have. */
#define LISTINGS_PER_DRAIN 8
/* Time enough for a full ring of honest records. A job that writes costly ones gets no more. */
#define DRAIN_LIMIT_NS (200 * MILLISECOND)
#define RECORDS_PER_CLOCK_READ 256

struct link {
	struct link_options options;
	struct target *target;
	struct tasks tasks;
	int listings_left;
	int64_t clock_offset_ns;

	int fd;
	struct channel *channel;
	uint32_t request;
	int64_t requested_ns;
	bool answered;
	uint64_t counters[COUNTERS];
	int64_t horizon_ns, alive_ns;

	struct ring_reader reader;
	struct ring_record *record;
	struct translator *translator;
};

static struct flock byte_lock(enum lock_byte byte)
{
	return (struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
}

static bool agent_holds(int fd)
{
	struct flock lock = byte_lock(LOCK_AGENT);

	return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

/* Returns -ENOENT too while the agent is still making it. */
static int open_channel(const struct target *target)
{
	AUTO_CLOSE int fd = target_open_memfd(target, CHANNEL_NAME, O_RDWR | O_NONBLOCK | O_NOCTTY);
	uint64_t magic = 0;
	struct statfs system;
	struct stat status;

	if (fd < 0)
		return fd;
	/* Anything else could block a read, or fault under the mapping. */
	if (fstatfs(fd, &system) < 0 || system.f_type != TMPFS_MAGIC || fstat(fd, &status) < 0 ||
	    !S_ISREG(status.st_mode))
		return -EPROTO;
	if (pread(fd, &magic, sizeof(magic), 0) != sizeof(magic) || !magic || !agent_holds(fd))
		return -ENOENT;

	int seals = fcntl(fd, F_GET_SEALS);

	if (magic != CHANNEL_MAGIC || seals < 0 || !(seals & F_SEAL_SHRINK) ||
	    fstat(fd, &status) < 0 || status.st_size != sizeof(struct channel))
		return -EPROTO;
	return MOVE_FD(fd);
}

bool link_agent_present(pid_t pid)
{
	AUTO(target_free) struct target *target = NULL;

	if (target_open(pid, &target, NULL) < 0)
		return false;

	AUTO_CLOSE int fd = open_channel(target);
	return fd >= 0;
}

static int inject_agent(const struct target *target, struct error *err)
{
	const struct inject_request request = {.name = LIBRARY_NAME,
					       .library = agent_image,
					       .size_bytes = AGENT_IMAGE_BYTES,
					       .entry = AGENT_ENTRY};
	struct inject_result result;

	int rc = inject_call(target, &request, &result, err);
	if (rc < 0 || result.value == 0)
		return rc;

	rc = result.value < 0 && result.value > -4096 ? result.value : -EPROTO;
	error_set(err, rc, "the agent cannot start in process %d", target_pid(target));
	return error_hint(err, rc, "raise the job's limits on threads, open files and file size");
}

static int explain_no_channel(pid_t pid, int rc, struct error *err)
{
	if (rc == -ENOENT) {
		error_say(err, rc, "process %d has no agent", pid);
		return error_hint(err, rc,
				  "start it with `gpusampd run --standby`, or attach as root");
	}
	if (rc == -EPROTO) {
		error_say(err, rc, "process %d has the agent of another version of gpusampd", pid);
		return error_hint(err, rc, "use that version, or restart the job");
	}
	error_set(err, rc, "cannot reach the agent in process %d", pid);
	return error_hint(err, rc, "run as the job's own user, or as root");
}

static int connect_to_agent(struct link *link, struct error *err)
{
	pid_t pid = target_pid(link->target);
	struct flock lock = byte_lock(LOCK_DAEMON);

	link->fd = open_channel(link->target);
	if (link->fd == -ENOENT && link->options.may_inject) {
		int rc = inject_agent(link->target, err);
		if (rc < 0)
			return rc;
		link->fd = open_channel(link->target);
	}
	if (link->fd < 0)
		return explain_no_channel(pid, link->fd, err);
	if (fcntl(link->fd, F_OFD_SETLK, &lock) < 0) {
		error_say(err, -EBUSY, "another gpusampd is recording process %d", pid);
		return error_hint(err, -EBUSY, "wait for it to finish, or stop it");
	}

	void *memory =
		mmap(NULL, sizeof(struct channel), PROT_READ | PROT_WRITE, MAP_SHARED, link->fd, 0);
	if (memory == MAP_FAILED)
		return explain_no_channel(pid, -errno, err);
	link->channel = memory;
	return 0;
}

static int64_t monotonic_offset_ns(const struct target *target)
{
	AUTO_FREE char *text = target ? target_read_proc(target, "timens_offsets", NULL) : NULL;
	char *at = text ? strstr(text, "monotonic") : NULL;

	if (!at)
		return 0;

	int64_t seconds = strtoll(at + strlen("monotonic"), &at, 10);
	return seconds * SECOND + strtoll(at, NULL, 10);
}

/* Not 0 for a job in a time namespace, as after a restore from a checkpoint. */
static int64_t clock_offset_ns(const struct target *target)
{
	AUTO(target_free) struct target *self = NULL;

	target_open(getpid(), &self, NULL);
	return monotonic_offset_ns(target) - monotonic_offset_ns(self);
}

static uint32_t find_thread(void *context, uint32_t inner_tid, const char *name)
{
	struct link *link = context;
	bool contained = target_inner_pid(link->target) != target_pid(link->target);
	struct task task = {.tid = (pid_t)inner_tid};

	if (contained) {
		const struct task *found = tasks_find_inner(&link->tasks, task.tid);

		if (!found && link->listings_left-- > 0 &&
		    tasks_read(link->target, &link->tasks) == 0)
			found = tasks_find_inner(&link->tasks, task.tid);
		/* One that has ended already gets an id that no other thread can have. */
		task = found ? *found : (struct task){.tid = -task.tid};
	} else if (!name) {
		tasks_read_one(link->target, task.tid, &task);
	}
	if (!name && task.name[0])
		name = task.name;
	return catalog_thread(link->options.catalog, link->options.process, task.tid, name);
}

static uint32_t slots_used(const struct link *link)
{
	uint32_t used = link->channel->slots_used;

	return MIN(used, THREAD_SLOTS);
}

static void clip_open_calls(void *context)
{
	struct link *link = context;

	for (uint32_t i = 0, used = slots_used(link); i < used; i++) {
		struct thread_slot *slot = &link->channel->slots[i];
		int64_t open_ns = slot->open_ns;
		struct record_call call = slot->call;

		/* If it has changed, the call has ended, and its record is in the ring. */
		atomic_thread_fence(memory_order_acquire);
		if (open_ns > SLOT_OPENING && slot->open_ns == open_ns)
			translator_clip(link->translator, &call);
	}
}

static void pass_on_change(void *context, const struct link_status *status)
{
	struct link *link = context;

	if (link->options.changed)
		link->options.changed(link->options.context, status);
}

/* What an earlier daemon left unread is dropped. */
static void take_over(struct link *link)
{
	struct channel *channel = link->channel;

	link->reader =
		(struct ring_reader){channel->ring, RING_BYTES, channel->head & ~UINT64_C(7)};
	channel->tail = link->reader.position;
	channel->poll_period_ns = 0;
	channel->beat = 0;
	for (int i = 0; i < COUNTERS; i++)
		link->counters[i] = channel->counters[i];
	link->request = channel->request;
	link_request(link, LINK_RELEASE);

	link->clock_offset_ns = clock_offset_ns(link->target);
	link->record = xcalloc(1, sizeof(*link->record));
	link->translator = translator_new(&(struct translator_options){
		.catalog = link->options.catalog,
		.process = link->options.process,
		.sink = link->options.sink,
		.beats = link->options.beats,
		.owner = ++channel->owner,
		.clock_offset_ns = link->clock_offset_ns,
		.find_thread = find_thread,
		.closing = clip_open_calls,
		.changed = pass_on_change,
		.context = link,
	});
	link->alive_ns = link->horizon_ns = monotonic_ns();
	link_request(link, LINK_RELEASE);
}

int link_open(const struct link_options *options, struct link **ret_link, struct error *err)
{
	AUTO(link_close) struct link *link = xcalloc(1, sizeof(*link));

	link->options = *options;
	link->fd = -1;

	int rc = target_open(options->pid, &link->target, err);
	if (rc == 0)
		rc = connect_to_agent(link, err);
	if (rc < 0)
		return rc;

	take_over(link);
	*ret_link = MOVE(link);
	return 0;
}

static void wake_agent(struct link *link)
{
	syscall(SYS_futex, &link->channel->request, FUTEX_WAKE, 1, NULL, NULL, 0);
}

void link_close(struct link *link)
{
	if (!link)
		return;
	if (link->channel) {
		link_poll_stacks(link, 0);
		link_request(link, LINK_RELEASE);
		munmap(link->channel, sizeof(*link->channel));
	}
	if (link->fd >= 0)
		close(link->fd);
	translator_free(link->translator);
	free(link->record);
	vec_free(&link->tasks);
	target_free(link->target);
	free(link);
}

void link_request(struct link *link, enum link_mode mode)
{
	static const enum agent_mode modes[] = {[LINK_RELEASE] = MODE_RELEASE,
						[LINK_PAUSE] = MODE_PAUSE,
						[LINK_TRACE] = MODE_TRACE};

	link->request = (link->request | MODE_MASK) + 1 + modes[mode];
	link->requested_ns = monotonic_ns();
	link->answered = false;
	link->channel->request = link->request;
	wake_agent(link);
}

bool link_settled(const struct link *link)
{
	return link->answered || link_status(link)->state == LINK_EXITED;
}

void link_listen(struct link *link, uint32_t function)
{
	link->channel->beat = (uint32_t)(translator_function(link->translator, function) + 1);
	wake_agent(link);
}

void link_poll_stacks(struct link *link, int64_t period_ns)
{
	link->channel->poll_period_ns = period_ns;
	wake_agent(link);
}

const struct link_status *link_status(const struct link *link)
{
	return translator_status(link->translator);
}

/* The start of the earliest call that is open. */
static int64_t earliest_open_ns(const struct link *link)
{
	/* A call from before this was left open by an earlier window, and may never close. */
	int64_t floor_ns = MAX(link->horizon_ns, link_status(link)->since_ns);
	int64_t earliest_ns = INT64_MAX;

	for (uint32_t i = 0, used = slots_used(link); i < used; i++) {
		int64_t open_ns = link->channel->slots[i].open_ns;

		if (open_ns == SLOT_OPENING)
			return link->horizon_ns;
		if (open_ns > SLOT_OPENING && open_ns < INT64_MAX / 2 &&
		    open_ns - link->clock_offset_ns >= floor_ns)
			earliest_ns = MIN(earliest_ns, open_ns - link->clock_offset_ns);
	}
	return earliest_ns;
}

/* Returns whether it reached the head as that was at first. */
static bool read_ring(struct link *link, bool abandoned)
{
	int64_t deadline_ns = monotonic_ns() + DRAIN_LIMIT_NS;
	uint64_t head = link->channel->head;
	enum ring_result result = RING_RECORD;

	for (unsigned int n = 1; result != RING_EMPTY && result != RING_UNFINISHED; n++) {
		if (n % RECORDS_PER_CLOCK_READ == 0 && monotonic_ns() > deadline_ns)
			break;
		result = ring_next(&link->reader, head, abandoned, link->record);
		if (result == RING_RECORD)
			translator_put(link->translator, link->record);
		else if (result == RING_INVALID)
			translator_lose(link->translator, abandoned ? LOSS_AGENT : LOSS_INVALID, 1);
	}
	atomic_store_explicit(&link->channel->tail, link->reader.position, memory_order_release);
	return result == RING_EMPTY;
}

static void count_losses(struct link *link)
{
	static const enum loss_type types[COUNTERS] = {[LOST_RECORDS] = LOSS_AGENT,
						       [LOST_BY_CUPTI] = LOSS_CUPTI,
						       [LOST_STACKS] = LOSS_STACK};

	for (int i = 0; i < COUNTERS; i++) {
		uint64_t count = link->channel->counters[i];

		translator_lose(link->translator, types[i], count - link->counters[i]);
		link->counters[i] = count;
	}
	translator_report_losses(link->translator);
}

/* The job is stopped, or its agent is stuck. The window closes without it. */
static void stop_waiting(struct link *link)
{
	enum link_state state = link_status(link)->state;

	if (state == LINK_ACTIVE || state == LINK_STOPPING || state == LINK_WAITING_FOR_CUDA)
		translator_enter(link->translator, LINK_IDLE, link->requested_ns, "");
	link->answered = true;
}

int64_t link_drain(struct link *link)
{
	int64_t now_ns = monotonic_ns();

	if (link_status(link)->state == LINK_EXITED)
		return link->horizon_ns = now_ns;

	/* In this order: a call that closes after the slots were read is then in the ring. */
	bool alive = agent_holds(link->fd);
	bool answered = link->channel->answered == link->request;
	uint32_t request = link->request;
	int64_t open_ns = earliest_open_ns(link);

	link->channel->heartbeat++;
	link->listings_left = LISTINGS_PER_DRAIN;
	translator_set_time(link->translator, now_ns);

	bool complete = read_ring(link, !alive);

	count_losses(link);
	if (!alive && !complete)
		return link->horizon_ns;
	if (!alive) {
		translator_enter(link->translator, LINK_EXITED,
				 MAX(link->alive_ns, translator_latest_ns(link->translator) + 1),
				 "");
		return link->horizon_ns = now_ns;
	}

	link->alive_ns = now_ns;
	if (complete && answered && request == link->request)
		link->answered = true;
	if (!link->answered && !answered && (link->request & MODE_MASK) == MODE_RELEASE &&
	    now_ns - link->requested_ns > ANSWER_PATIENCE_NS)
		stop_waiting(link);
	if (link_status(link)->state != LINK_ACTIVE)
		open_ns = INT64_MAX;
	if (open_ns != INT64_MAX && open_ns != link->horizon_ns)
		translator_note_call(link->translator, open_ns);
	if (complete)
		link->horizon_ns = MAX(link->horizon_ns, MIN(open_ns, now_ns - HORIZON_MARGIN_NS));
	return link->horizon_ns;
}
