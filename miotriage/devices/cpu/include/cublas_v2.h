// Enough of cuBLAS for a file that also has a reference or a fallback to compile. A call of it is `unsupported`.
#pragma once
#include <cuda_bf16.h>
#ifdef MIOTRIAGE_HOSTED

using cublasHandle_t = struct cublasContext*;
enum cublasStatus_t {
    CUBLAS_STATUS_SUCCESS,
    CUBLAS_STATUS_NOT_INITIALIZED,
    CUBLAS_STATUS_ALLOC_FAILED,
    CUBLAS_STATUS_INVALID_VALUE,
    CUBLAS_STATUS_ARCH_MISMATCH,
    CUBLAS_STATUS_MAPPING_ERROR,
    CUBLAS_STATUS_EXECUTION_FAILED,
    CUBLAS_STATUS_INTERNAL_ERROR,
    CUBLAS_STATUS_NOT_SUPPORTED,
    CUBLAS_STATUS_LICENSE_ERROR,
};
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_OP_C };
enum cublasMath_t { CUBLAS_DEFAULT_MATH, CUBLAS_TENSOR_OP_MATH, CUBLAS_PEDANTIC_MATH, CUBLAS_TF32_TENSOR_OP_MATH };
enum cublasGemmAlgo_t { CUBLAS_GEMM_DEFAULT, CUBLAS_GEMM_DEFAULT_TENSOR_OP };
enum cublasComputeType_t {
    CUBLAS_COMPUTE_16F,
    CUBLAS_COMPUTE_32F,
    CUBLAS_COMPUTE_32F_FAST_16F,
    CUBLAS_COMPUTE_32F_FAST_16BF,
    CUBLAS_COMPUTE_32F_FAST_TF32,
    CUBLAS_COMPUTE_32I,
    CUBLAS_COMPUTE_64F,
};

inline cublasStatus_t cublasCreate(cublasHandle_t* handle) { return *handle = nullptr, CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t) { return CUBLAS_STATUS_SUCCESS; }
inline cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t) { return CUBLAS_STATUS_SUCCESS; }
HOST_UNSUPPORTED(const char*, cublasGetStatusString)

#define HOST_CUBLAS(name) HOST_UNSUPPORTED(cublasStatus_t, cublas##name)
#define HOST_CUBLAS_PRODUCTS(type) \
    HOST_CUBLAS(type##gemm) HOST_CUBLAS(type##gemmBatched) HOST_CUBLAS(type##gemmStridedBatched)
HOST_CUBLAS_PRODUCTS(H)
HOST_CUBLAS_PRODUCTS(S)
HOST_CUBLAS_PRODUCTS(D)
HOST_CUBLAS(Sgemv)
HOST_CUBLAS(Sgeam)
HOST_CUBLAS(GemmEx)
HOST_CUBLAS(GemmBatchedEx)
HOST_CUBLAS(GemmStridedBatchedEx)
HOST_CUBLAS(SetWorkspace)
#endif
