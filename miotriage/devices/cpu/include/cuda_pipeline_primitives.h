// Asynchronous copies. They complete at once; the race analysis finds a missing wait.
#pragma once
#include <hide_user_macros.h>
#include <cuda_awbarrier_primitives.h>

HOST_INLINE void __pipeline_memcpy_async(void* to, const void* from, size_t nbytes, size_t zero_bytes = 0) {
    if ((nbytes != 4 && nbytes != 8 && nbytes != 16) || zero_bytes > nbytes)
        miotriage_abort("__pipeline_memcpy_async copies 4, 8 or 16 bytes, and zfill must not exceed that size");
    host::require_alignment(to, nbytes);
    if (zero_bytes < nbytes) host::require_alignment(from, nbytes);
    if constexpr (host::kTraced) miotriage_check_async_copy(to, from, nbytes, nbytes - zero_bytes);
    host::copy_and_pad(to, from, nbytes - zero_bytes, nbytes);
}

HOST_INLINE void __pipeline_commit() { host::trace_synchronization(host::Synchronization::kCommit, nullptr, 0); }

HOST_INLINE void __pipeline_wait_prior(size_t pending_groups) {
    host::trace_synchronization(host::Synchronization::kWait, nullptr, pending_groups);
}

// It adds a pending arrival, which the completed copies remove again.
HOST_INLINE void __pipeline_arrive_on(__mbarrier_t* barrier) {
    host::trace_synchronization(host::Synchronization::kAsyncArrive, barrier, 0);
}

#include <show_user_macros.h>
