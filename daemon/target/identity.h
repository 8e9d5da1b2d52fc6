/* SPDX-License-Identifier: Apache-2.0 */
/* Who and what a process is. Its arguments may hold secrets, so they never leave this module. */
#pragma once

#include "daemon/model/catalog.h"
#include "daemon/target/target.h"

/* A text that is not known is empty. All of them come from the job: print with text_printf(). */
struct identity {
	pid_t pid;
	int32_t rank; /* -1 if it has none */
	uid_t uid;
	char hostname[65];
	char program[256];  /* "train.py", "torch.distributed.run" or "python3": no directory */
	char user[64];	    /* the number, for a user with no name */
	char job[64];	    /* Slurm's job id */
	char container[16]; /* the first 12 digits of the container's id */
};

void identity_read(const struct target *target, struct identity *ret_identity);

/* For catalog_process(). The caller fills in .python. */
struct process identity_to_process(const struct identity *identity, struct catalog *catalog);

/* The value that a variable had when the process started, or NULL. The caller frees it. */
char *identity_getenv(const struct target *target, const char *name);

/* The program of a command line of NUL-ended words, as /proc gives it. */
void identity_parse_program(const char *words, size_t size_bytes, char *program, size_t room_bytes);

/* The container of a process, from the text of its cgroup file. */
void identity_parse_container(const char *cgroups, char *container, size_t room_bytes);

/* These read /etc/passwd alone, since a static program cannot load the name service's modules. */
void identity_user_name(uid_t uid, char *name, size_t room_bytes);
int identity_user_id(const char *name, uid_t *ret_uid);
