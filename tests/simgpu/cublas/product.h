/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The cost of a matrix product, shared by cuBLAS and cuBLASLt. Their headers come only in a
 * 600 MB package, so the few constants needed are repeated here and enumerations are passed as int.
 */
#pragma once

#include <library_types.h>
#include <stdio.h>

#include "../model.h"
#include "../sim.h"

enum {
	STATUS_SUCCESS = 0,
	STATUS_EXECUTION_FAILED = 13,
	COMPUTE_32F_FAST_TF32 = 77,
};

/* @batch products of an @m by @k matrix with a @k by @n one. */
struct product {
	double m, n, k, batch;
	cudaDataType type;
	bool tf32;
	bool transpose_a, transpose_b;
};

struct arithmetic {
	const char *kernel;
	double element_bytes;
	double flops_per_ns;
};

static inline struct arithmetic arithmetic_of(const struct product *product)
{
	switch (product->type) {
	case CUDA_R_32F:
		if (product->tf32)
			return (struct arithmetic){"ampere_s1688gemm_tf32", 4, TF32_FLOPS_PER_NS};
		return (struct arithmetic){"ampere_sgemm", 4, FP32_FLOPS_PER_NS};
	case CUDA_R_64F:
		return (struct arithmetic){"ampere_dgemm", 8, FP64_FLOPS_PER_NS};
	case CUDA_C_32F:
		return (struct arithmetic){"ampere_cgemm", 8, FP32_FLOPS_PER_NS / 4};
	case CUDA_C_64F:
		return (struct arithmetic){"ampere_zgemm", 16, FP64_FLOPS_PER_NS / 4};
	case CUDA_R_16BF:
		return (struct arithmetic){"ampere_bf16_s16816gemm", 2, FP16_FLOPS_PER_NS};
	default:
		return (struct arithmetic){"ampere_fp16_s16816gemm", 2, FP16_FLOPS_PER_NS};
	}
}

/* Launches one kernel, as slow as the arithmetic or the memory traffic, whichever is slower. */
static inline int product_launch(const struct product *p, cudaStream_t stream)
{
	struct arithmetic arithmetic = arithmetic_of(p);
	double compute_ns = 2 * p->m * p->n * p->k / arithmetic.flops_per_ns;
	double memory_ns = (p->m * p->k + p->k * p->n + p->m * p->n) * arithmetic.element_bytes /
			   MEMORY_BYTES_PER_NS;
	double work_ns = p->batch * (compute_ns > memory_ns ? compute_ns : memory_ns);
	char name[64];

	(void)snprintf(name, sizeof(name), "%s_128x64_%c%c", arithmetic.kernel,
		       p->transpose_a ? 't' : 'n', p->transpose_b ? 't' : 'n');
	return simgpuLaunch(name, SHORTEST_PRODUCT_NS + (uint64_t)work_ns, stream) == cudaSuccess
		       ? STATUS_SUCCESS
		       : STATUS_EXECUTION_FAILED;
}
