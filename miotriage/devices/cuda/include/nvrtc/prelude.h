// Included before every kernel: what NVRTC lacks of nvcc's and hipcc's dialects.
#pragma once

#ifndef uchar
typedef unsigned char uchar;
#endif
#ifndef ushort
typedef unsigned short ushort;
#endif
#ifndef uint
typedef unsigned int uint;
#endif

// NVRTC rejects a function that is only __host__. Without the mark it compiles as a device function.
#undef __host__
#define __host__

// NVRTC would ignore clang's attribute, and treat the vector as a scalar. This way the kernel is unsupported.
#define ext_vector_type(count) aligned(ext_vector_type)
#define __ext_vector_type__(count) ext_vector_type(count)
