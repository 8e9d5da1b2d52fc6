/* SPDX-License-Identifier: Apache-2.0 */
/* Why a thread is off the CPU, from the system call that it is in. A pure function. */
#pragma once

#include "daemon/model/event.h"
#include "daemon/python/interpreter.h"

/* @call is negative for a thread that waits outside any system call. */
enum host_state wait_reason(const struct python_interpreter *python, int64_t call, uint64_t first,
			    uint64_t second);
