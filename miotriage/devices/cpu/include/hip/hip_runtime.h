#pragma once
#include <hip/hip_bfloat16.h>

#include "../../../gpu/include/hip/coordinates.h"
#ifdef MIOTRIAGE_HOSTED
#include "../../../gpu/include/portable/hip_names.h"

// HIP needs no opt-in for up to 64 KiB of dynamic shared memory.
static const size_t miotriage_hip_shared_bytes = host::max_dynamic_shared_bytes =
    max(host::max_dynamic_shared_bytes, size_t{64} << 10);
#endif
