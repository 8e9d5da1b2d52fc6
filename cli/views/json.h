/* SPDX-License-Identifier: Apache-2.0 */
/* Prints a protobuf message as JSON, with its own field names and with integers as numbers. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdio.h>

/* @message is proto2, and may hold int64, double, bool and string fields, and more such messages.
 */
void json_print(FILE *out, const ProtobufCMessage *message);
