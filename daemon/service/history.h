/* SPDX-License-Identifier: Apache-2.0 */
/*
 * Writes each job's summaries, merged, to the archive, and removes what is too old or too much.
 * Every write is one zstd frame, so a crash leaves a readable file. One that fails is taken back,
 * and its figures are kept for the next.
 */
#pragma once

#include "daemon/service/job.h"

struct history;

int history_open(const struct config *config, struct history **ret_history, struct error *err);

/* End every job first. Accepts NULL. */
void history_free(struct history *history);

void history_add(struct history *history, const struct config *config, const struct job *job,
		 const Gpusampd__Summary *summary);

/* Writes what is left of it. Call it before the job is freed. */
void history_end_job(struct history *history, const struct job *job);

/* Writes now what is pending of the jobs that @viewer may see. */
void history_flush(struct history *history, uid_t viewer);

/* Applies the caps on size and age. Call it every second or so: it does little when none is due. */
void history_tidy(struct history *history, const struct config *config);

const char *history_folder(const struct history *history);
int64_t history_size_bytes(const struct history *history);
int64_t history_failures(const struct history *history);
