// Only the driver API's error handling: files often have it beside their use of the runtime API.
#pragma once
#ifdef MIOTRIAGE_HOSTED
enum CUresult { CUDA_SUCCESS };
using CUdevice = int;
using CUdeviceptr = unsigned long long;
using CUstream = cudaStream_t;
HOST_UNSUPPORTED(CUresult, cuGetErrorName)
HOST_UNSUPPORTED(CUresult, cuGetErrorString)
#endif
