/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/link/embedded.h"

__asm__(".pushsection .rodata\n"
	".balign 16\n"
	".globl agent_image, agent_image_end\n"
	"agent_image:\n"
	".incbin \"build/gen/agent.so\"\n"
	"agent_image_end:\n"
	".popsection");
