/* SPDX-License-Identifier: Apache-2.0 */
/* The agent's shared library, as embedded in this program. */
#pragma once

extern const unsigned char agent_image[], agent_image_end[];

#define AGENT_IMAGE_BYTES ((size_t)(agent_image_end - agent_image))
