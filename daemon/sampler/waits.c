/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/sampler/waits.h"

#include <linux/futex.h>
#include <sys/syscall.h>

#define CLOCK_ID_LIMIT 16

static enum host_state futex_reason(const struct python_interpreter *python, uint64_t address)
{
	/* The GIL's struct holds its own mutexes and conditions. */
	return address - python->gil < python->layout.gil_bytes ? HOST_GIL : HOST_LOCK;
}

/* A timed wait that was interrupted goes on under another number, with the same arguments. */
static enum host_state restarted_reason(const struct python_interpreter *python, uint64_t first,
					uint64_t second)
{
	uint32_t operation = (uint32_t)second & ~(uint32_t)FUTEX_CLOCK_REALTIME;

	if (first < CLOCK_ID_LIMIT)
		return HOST_SLEEP;
	if (operation == FUTEX_WAIT_PRIVATE || operation == FUTEX_WAIT_BITSET_PRIVATE ||
	    second == (FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME))
		return futex_reason(python, first);
	return HOST_OFF_CPU;
}

enum host_state wait_reason(const struct python_interpreter *python, int64_t call, uint64_t first,
			    uint64_t second)
{
	switch (call) {
	case SYS_futex:
		return futex_reason(python, first);
	case SYS_restart_syscall:
		return restarted_reason(python, first, second);
	case SYS_flock:
	case SYS_fcntl:
	case SYS_semop:
	case SYS_semtimedop:
	case SYS_msgrcv:
	case SYS_mq_timedreceive:
	case SYS_wait4:
	case SYS_waitid:
		return HOST_LOCK;
#ifdef SYS_pause
	case SYS_pause:
#endif
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
	case SYS_rt_sigsuspend:
	case SYS_rt_sigtimedwait:
		return HOST_SLEEP;
#ifdef SYS_select
	case SYS_select:
#endif
	case SYS_pselect6: /* time.sleep() up to 3.10 selects on nothing */
		return (uint32_t)first ? HOST_IO : HOST_SLEEP;
#ifdef SYS_poll
	case SYS_poll:
#endif
	case SYS_ppoll:
		return (uint32_t)second ? HOST_IO : HOST_SLEEP;
#ifdef SYS_open
	case SYS_open:
	case SYS_stat:
	case SYS_lstat:
	case SYS_rename:
	case SYS_unlink:
	case SYS_mkdir:
	case SYS_epoll_wait:
#endif
	case SYS_read:
	case SYS_readv:
	case SYS_pread64:
	case SYS_preadv:
	case SYS_preadv2:
	case SYS_write:
	case SYS_writev:
	case SYS_pwrite64:
	case SYS_pwritev:
	case SYS_pwritev2:
	case SYS_openat:
	case SYS_close:
	case SYS_fstat:
	case SYS_newfstatat:
	case SYS_statx:
	case SYS_getdents64:
	case SYS_fsync:
	case SYS_fdatasync:
	case SYS_msync:
	case SYS_sendfile:
	case SYS_splice:
	case SYS_copy_file_range:
	case SYS_connect:
	case SYS_accept:
	case SYS_accept4:
	case SYS_recvfrom:
	case SYS_recvmsg:
	case SYS_recvmmsg:
	case SYS_sendto:
	case SYS_sendmsg:
	case SYS_epoll_pwait:
	case SYS_io_getevents:
	case SYS_io_uring_enter:
		return HOST_IO;
	default:
		return HOST_OFF_CPU;
	}
}
