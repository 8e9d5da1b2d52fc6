/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The part of cuBLASLt that PyTorch links to, which it uses for a product with a bias. Descriptors
 * keep only what sets a product's cost.
 */
#include <stdlib.h>
#include <string.h>

#include "product.h"

enum {
	DESC_TRANSA = 3,
	DESC_TRANSB = 4,
	LAYOUT_BATCH_COUNT = 5,
	HEURISTIC_RESULT_BYTES = 96,
};

struct matmul {
	int compute_type;
	int transa;
	int transb;
};

struct layout {
	cudaDataType type;
	uint64_t rows;
	uint64_t columns;
	int batch;
};

int cublasLtMatmulDescCreate(struct matmul **ret_matmul, int compute_type, cudaDataType scale_type)
{
	*ret_matmul = sim_alloc(sizeof(**ret_matmul));
	(*ret_matmul)->compute_type = compute_type;
	return STATUS_SUCCESS;
}

int cublasLtMatmulDescSetAttribute(struct matmul *matmul, int attribute, const void *value,
				   size_t size_bytes)
{
	if (attribute == DESC_TRANSA)
		matmul->transa = *(const int *)value;
	else if (attribute == DESC_TRANSB)
		matmul->transb = *(const int *)value;
	return STATUS_SUCCESS;
}

int cublasLtMatmulDescDestroy(struct matmul *matmul)
{
	free(matmul);
	return STATUS_SUCCESS;
}

int cublasLtMatrixLayoutCreate(struct layout **ret_layout, cudaDataType type, uint64_t rows,
			       uint64_t columns, int64_t leading)
{
	*ret_layout = sim_alloc(sizeof(**ret_layout));
	**ret_layout = (struct layout){type, rows, columns, 1};
	return STATUS_SUCCESS;
}

int cublasLtMatrixLayoutSetAttribute(struct layout *layout, int attribute, const void *value,
				     size_t size_bytes)
{
	if (attribute == LAYOUT_BATCH_COUNT)
		layout->batch = *(const int *)value;
	return STATUS_SUCCESS;
}

int cublasLtMatrixLayoutDestroy(struct layout *layout)
{
	free(layout);
	return STATUS_SUCCESS;
}

/* There is one algorithm, so preferences have nothing to choose between. */

int cublasLtMatmulPreferenceCreate(void **ret_preference)
{
	*ret_preference = sim_alloc(1);
	return STATUS_SUCCESS;
}

int cublasLtMatmulPreferenceSetAttribute(void *preference, int attribute, const void *value,
					 size_t size_bytes)
{
	return STATUS_SUCCESS;
}

int cublasLtMatmulPreferenceDestroy(void *preference)
{
	free(preference);
	return STATUS_SUCCESS;
}

int cublasLtMatmulAlgoGetHeuristic(void *handle, const struct matmul *matmul,
				   const struct layout *a, const struct layout *b,
				   const struct layout *c, const struct layout *d, void *preference,
				   int wanted, void *results, int *ret_count)
{
	memset(results, 0, HEURISTIC_RESULT_BYTES);
	*ret_count = 1;
	return STATUS_SUCCESS;
}

int cublasLtMatmul(void *handle, const struct matmul *matmul, const void *alpha, const void *a,
		   const struct layout *a_layout, const void *b, const struct layout *b_layout,
		   const void *beta, const void *c, const struct layout *c_layout, void *d,
		   const struct layout *d_layout, const void *algorithm, void *workspace,
		   size_t workspace_bytes, cudaStream_t stream)
{
	struct product product = {
		.m = (double)d_layout->rows,
		.n = (double)d_layout->columns,
		.k = (double)(matmul->transa ? a_layout->rows : a_layout->columns),
		.batch = d_layout->batch,
		.type = a_layout->type,
		.tf32 = matmul->compute_type == COMPUTE_32F_FAST_TF32,
		.transpose_a = matmul->transa,
		.transpose_b = matmul->transb,
	};

	return product_launch(&product, stream);
}

/* cuBLAS has its toolkit's major and minor numbers here, which it writes with one more digit. */
size_t cublasLtGetVersion(void)
{
	return CUDA_VERSION / 1000 * 10000 + CUDA_VERSION % 1000 * 10;
}
