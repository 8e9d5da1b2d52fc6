/* SPDX-License-Identifier: Apache-2.0 */
/*
 * The part of cuBLAS that PyTorch links to. Each routine launches one kernel through the runtime,
 * which is how the real library's work appears to CUPTI.
 */
#include <stdlib.h>

#include "product.h"

enum {
	TF32_TENSOR_OP_MATH = 3,
};

struct handle {
	cudaStream_t stream;
	int math_mode;
	int pointer_mode;
};

int cublasCreate_v2(struct handle **ret_handle)
{
	*ret_handle = sim_alloc(sizeof(**ret_handle));
	return STATUS_SUCCESS;
}

int cublasDestroy_v2(struct handle *handle)
{
	free(handle);
	return STATUS_SUCCESS;
}

int cublasSetStream_v2(struct handle *handle, cudaStream_t stream)
{
	handle->stream = stream;
	return STATUS_SUCCESS;
}

int cublasSetWorkspace_v2(struct handle *handle, void *workspace, size_t size_bytes)
{
	return STATUS_SUCCESS;
}

int cublasSetMathMode(struct handle *handle, int mode)
{
	handle->math_mode = mode;
	return STATUS_SUCCESS;
}

int cublasGetMathMode(const struct handle *handle, int *ret_mode)
{
	*ret_mode = handle->math_mode;
	return STATUS_SUCCESS;
}

int cublasSetPointerMode_v2(struct handle *handle, int mode)
{
	handle->pointer_mode = mode;
	return STATUS_SUCCESS;
}

int cublasGetPointerMode_v2(const struct handle *handle, int *ret_mode)
{
	*ret_mode = handle->pointer_mode;
	return STATUS_SUCCESS;
}

static int multiply(const struct handle *handle, int transa, int transb, int m, int n, int k,
		    int batch, cudaDataType type)
{
	bool tf32 = (handle->math_mode & 0xf) == TF32_TENSOR_OP_MATH;

	return product_launch(&(struct product){m, n, k, batch, type, tf32, transa, transb},
			      handle->stream);
}

/* Arguments after the last one that sets a routine's cost are left undeclared. */

int cublasGemmEx(const struct handle *handle, int transa, int transb, int m, int n, int k,
		 const void *alpha, const void *a, cudaDataType a_type)
{
	return multiply(handle, transa, transb, m, n, k, 1, a_type);
}

int cublasSgemmEx(const struct handle *handle, int transa, int transb, int m, int n, int k,
		  const void *alpha, const void *a, cudaDataType a_type)
{
	return multiply(handle, transa, transb, m, n, k, 1, a_type);
}

int cublasGemmStridedBatchedEx(const struct handle *handle, int transa, int transb, int m, int n,
			       int k, const void *alpha, const void *a, cudaDataType a_type,
			       int lda, long long a_stride, const void *b, cudaDataType b_type,
			       int ldb, long long b_stride, const void *beta, void *c,
			       cudaDataType c_type, int ldc, long long c_stride, int batch)
{
	return multiply(handle, transa, transb, m, n, k, batch, a_type);
}

int cublasDotEx(const struct handle *handle, int n, const void *x, cudaDataType x_type)
{
	return multiply(handle, 1, 0, 1, 1, n, 1, x_type);
}

/* A factorisation or a solve costs what a product of the same order does. */
#define ROUTINES(letter, type)                                                                     \
	int cublas##letter##gemm_v2(const struct handle *handle, int transa, int transb, int m,    \
				    int n, int k)                                                  \
	{                                                                                          \
		return multiply(handle, transa, transb, m, n, k, 1, type);                         \
	}                                                                                          \
	int cublas##letter##gemmStridedBatched(                                                    \
		const struct handle *handle, int transa, int transb, int m, int n, int k,          \
		const void *alpha, const void *a, int lda, long long a_stride, const void *b,      \
		int ldb, long long b_stride, const void *beta, void *c, int ldc,                   \
		long long c_stride, int batch)                                                     \
	{                                                                                          \
		return multiply(handle, transa, transb, m, n, k, batch, type);                     \
	}                                                                                          \
	int cublas##letter##gemv_v2(const struct handle *handle, int trans, int m, int n)          \
	{                                                                                          \
		return multiply(handle, trans, 0, m, 1, n, 1, type);                               \
	}                                                                                          \
	int cublas##letter##trsm_v2(const struct handle *handle, int right, int uplo, int trans,   \
				    int diag, int m, int n)                                        \
	{                                                                                          \
		return multiply(handle, trans, 0, m, n, right ? n : m, 1, type);                   \
	}                                                                                          \
	int cublas##letter##trsmBatched(const struct handle *handle, int right, int uplo,          \
					int trans, int diag, int m, int n, const void *alpha,      \
					const void *a, int lda, void *b, int ldb, int batch)       \
	{                                                                                          \
		return multiply(handle, trans, 0, m, n, right ? n : m, batch, type);               \
	}                                                                                          \
	int cublas##letter##getrfBatched(const struct handle *handle, int n, void *a, int lda,     \
					 void *pivots, void *infos, int batch)                     \
	{                                                                                          \
		return multiply(handle, 0, 0, n, n, n, batch, type);                               \
	}                                                                                          \
	int cublas##letter##getrsBatched(const struct handle *handle, int trans, int n, int nrhs,  \
					 const void *a, int lda, const void *pivots, void *b,      \
					 int ldb, int *ret_info, int batch)                        \
	{                                                                                          \
		*ret_info = 0;                                                                     \
		return multiply(handle, trans, 0, n, nrhs, n, batch, type);                        \
	}                                                                                          \
	int cublas##letter##geqrfBatched(const struct handle *handle, int m, int n, void *a,       \
					 int lda, void *tau, int *ret_info, int batch)             \
	{                                                                                          \
		*ret_info = 0;                                                                     \
		return multiply(handle, 0, 0, m, n, n, batch, type);                               \
	}                                                                                          \
	int cublas##letter##gelsBatched(const struct handle *handle, int trans, int m, int n,      \
					int nrhs, void *a, int lda, void *c, int ldc,              \
					int *ret_info, void *infos, int batch)                     \
	{                                                                                          \
		*ret_info = 0;                                                                     \
		return multiply(handle, trans, 0, m, n + nrhs, n, batch, type);                    \
	}

ROUTINES(S, CUDA_R_32F)
ROUTINES(D, CUDA_R_64F)
ROUTINES(C, CUDA_C_32F)
ROUTINES(Z, CUDA_C_64F)

#define DOT(routine, type)                                                                         \
	int cublas##routine##_v2(const struct handle *handle, int n)                               \
	{                                                                                          \
		return multiply(handle, 1, 0, 1, 1, n, 1, type);                                   \
	}

DOT(Sdot, CUDA_R_32F)
DOT(Ddot, CUDA_R_64F)
DOT(Cdotc, CUDA_C_32F)
DOT(Cdotu, CUDA_C_32F)
DOT(Zdotc, CUDA_C_64F)
DOT(Zdotu, CUDA_C_64F)
