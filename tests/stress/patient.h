/* SPDX-License-Identifier: Apache-2.0 */
/* The part of patient.c that depends on the processor. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Keeps values in the registers and the red zone until *@done. Returns whether they all stayed. */
bool spin_on_registers(const volatile sig_atomic_t *done);
