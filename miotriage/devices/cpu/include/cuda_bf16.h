#pragma once
#include <hide_user_macros.h>
#include <cuda_fp16.h>

HOST_NARROW_TYPE(bfloat16, __nv_bfloat16, __nv_bfloat162, nv_bfloat16, host::BfloatFormat)

#include <show_user_macros.h>
