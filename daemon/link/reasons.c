/* SPDX-License-Identifier: Apache-2.0 */
#include "daemon/link/reasons.h"

#include "daemon/base/alloc.h"
#include "daemon/python/versions.h"

char *reasons_explain(enum agent_reason reason, uint32_t detail)
{
	switch (reason) {
	case REASON_NO_CUDA:
		return xstrdup("waiting for CUDA");
	case REASON_NO_CUPTI:
		return xstrdup("the job has no CUPTI library; install the one for its CUDA version "
			       "(nvidia-cuda-cupti on PyPI) or add it to LD_LIBRARY_PATH");
	case REASON_CUPTI_VERSION:
		return xasprintf("the job uses CUDA %u; use a build of PyTorch for CUDA 12 or 13",
				 detail);
	case REASON_CUPTI_ERROR:
		return xasprintf(
			"CUPTI would not start (error %u); check that the driver is as new "
			"as the job's CUDA and that it allows profiling",
			detail);
	case REASON_CUPTI_FATAL:
		return xstrdup("CUPTI shut itself down after a fatal error; attach again");
	case REASON_PYTHON:
		return xstrdup(
			"the agent does not know this Python; use CPython " PYTHON_KNOWN_VERSIONS);
	case REASON_SUBSCRIBED:
		return xstrdup("another profiler (torch.profiler, Nsight or cuda-gdb) holds CUPTI, "
			       "which serves one at a time; run the job without it");
	case REASON_USED_BEFORE:
		return xstrdup("torch.profiler has used CUPTI in this process and may still need "
			       "it; run the job without torch.profiler");
	case REASON_TAKEN_OVER:
		return xstrdup("another profiler, such as torch.profiler, took CUPTI's records "
			       "over during the recording; run the job without it");
	default:
		return xstrdup("");
	}
}
