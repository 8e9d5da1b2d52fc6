/* SPDX-License-Identifier: Apache-2.0 */
/*
 * A process seen from outside. The handle stays bound to the process that it was opened on, even
 * if its PID is reused. Nothing here stops or changes the process, and all that comes from it is
 * untrusted. A handle does not change after it is opened, so threads may share it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/cleanup.h"
#include "daemon/base/error.h"

struct target;

/*
 * Opens process @pid, or the process that has a thread with that id. Fails with -ESRCH if there
 * is none or it has exited, and with -EACCES if even its list of mappings is closed to us.
 */
int target_open(pid_t pid, struct target **ret_target, struct error *err);
void target_free(struct target *target);
DEFINE_AUTO(struct target, target_free)

pid_t target_pid(const struct target *target);

/* The PID that the process knows itself by, which differs inside a container. */
pid_t target_inner_pid(const struct target *target);

/* Its real user, as our own user namespace numbers it. */
uid_t target_uid(const struct target *target);

/* False once it has exited, even if nobody has reaped it. */
bool target_alive(const struct target *target);

/* Opens a file under its /proc directory, close-on-exec. Returns a descriptor or negative errno. */
int target_open_proc(const struct target *target, int flags, const char *format, ...)
	PRINTF_LIKE(3, 4);

/* The text of a file under its /proc directory, or NULL with errno set. The caller frees it. */
char *target_read_proc(const struct target *target, const char *name, size_t *ret_size_bytes);

/* Opens the regular file or memfd that the process has open as @fd. As target_open_proc(). */
int target_open_fd(const struct target *target, int fd, int flags);

/* Opens the memfd that it created as @name and still holds. As above; -ENOENT if it has none. */
int target_open_memfd(const struct target *target, const char *name, int flags);

/* Reads all of @size_bytes, or fails: -EFAULT, -ESRCH or -EPERM. */
int target_read(const struct target *target, uint64_t address, void *buffer, size_t size_bytes);

/* Whether target_read() is allowed, which takes the right to trace. If not, says what would help.
 */
int target_check_memory(const struct target *target, struct error *err);

/* Explains that we may not @action it ("trace", "read the memory of"). Returns -EPERM. */
int target_explain_denial(const struct target *target, const char *action, struct error *err);
