/* SPDX-License-Identifier: Apache-2.0 */
/* Who may see what: the owner of a process, and the token that HTTP asks for. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

#include "daemon/target/target.h"

/* Root and the service's own user see every job. Others see those that they own. */
bool access_allows(uid_t viewer, uid_t owner);

/*
 * Whether a process has no rights beyond its user's: it is not set-uid, set-gid or non-dumpable,
 * and holds no capability. One that has such rights may hold secrets that its user must not see.
 */
bool access_is_plain(const struct target *target);

/* Whether @peer may have @target traced for it. It follows the kernel's rule for ptrace(). */
int access_check_attach(const struct ucred *peer, const struct target *target, struct error *err);

/* Reads the file "token" in @state_dir, making it first if need be. The caller frees the token. */
int access_load_token(const char *state_dir, char **ret_token, struct error *err);

/* Whether an Authorization header, which may be NULL, has @token as a bearer's or a password. */
bool access_has_token(const char *authorization, const char *token);
