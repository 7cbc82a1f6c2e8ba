// A ring of stages in shared memory, synchronized between producer and consumer warps by mbarriers.
#pragma once

#include "../async_copy.cuh"
#include "../view.cuh"

namespace igemm {

constexpr int kWarp = 32, kWarpgroup = 128;  // threads
constexpr int kLine = 64;  // elements in 128 bytes: the rows of a panel, and the terms of a step
constexpr int kPanel = kLine * kLine;
constexpr int kMaxStages = 8;  // of three panels

// wgmma's 128-byte swizzle: the 16-byte pieces of a line are permuted by its number modulo 8.
__device__ __forceinline__ int swizzle_offset(int line, int index) { return line * kLine + (index ^ (line & 7) << 3); }

class Barrier {
    unsigned long long state;

public:
    __device__ __forceinline__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(get_shared_address(this)), "r"(arrivals) : "memory");
    }

    __device__ __forceinline__ void arrive() {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(get_shared_address(this)) : "memory");
    }

    // Returns at once. The arrival counts when the thread's copies so far have completed.
    __device__ __forceinline__ void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(get_shared_address(this)) : "memory");
    }

    // A wait takes microseconds. After 2^32 cycles or more it traps, so that a mistake here cannot hang the GPU.
    __device__ __forceinline__ void await(unsigned parity) {
        asm volatile(R"({
            .reg .pred done, in_time;
            .reg .b32 start, now;
            mbarrier.try_wait.parity.shared.b64 done, [%0], %1;
            @done bra DONE;
            mov.u32 start, %%clock_hi;
        RETRY:
            mbarrier.try_wait.parity.shared.b64 done, [%0], %1;
            @done bra DONE;
            mov.u32 now, %%clock_hi;
            sub.u32 now, now, start;
            setp.lt.u32 in_time, now, 2;
            @in_time bra RETRY;
            trap;
        DONE:
        })" :: "r"(get_shared_address(this)), "r"(parity) : "memory");
    }
};

struct Barriers {
    Barrier filled[kMaxStages], emptied[kMaxStages];
};

// A producer's or consumer's position in the ring. A new barrier passes a wait for parity 1, so producers start at 1.
struct PipelineState {
    unsigned stage, offset, parity;

    __device__ __forceinline__ void advance(unsigned stage_size, unsigned ring_size) {
        ++stage;
        offset += stage_size;
        if (offset + stage_size > ring_size) {
            stage = offset = 0;
            parity ^= 1;
        }
    }
};

}  // namespace igemm
