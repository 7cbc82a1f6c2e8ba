// The wgmma instruction for each width. PTX requires every accumulator as an operand, hence the lists.
#pragma once

#include "../view.cuh"

// Operands 0 and 1 are the descriptors; a product of width n has n / 2 accumulators.
#define NAMES_64 \
    "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17" \
    ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define NAMES_128 NAMES_64 \
    ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49" \
    ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define NAMES_192 NAMES_128 \
    ", %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81" \
    ", %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97"
#define NAMES_256 NAMES_192 \
    ", %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113" \
    ", %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129"

#define FOUR_SUMS(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_32(i) FOUR_SUMS(i), FOUR_SUMS(i + 4), FOUR_SUMS(i + 8), FOUR_SUMS(i + 12)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 16)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 32)
#define SUMS_192(i) SUMS_128(i), SUMS_64(i + 64)
#define SUMS_256(i) SUMS_128(i), SUMS_128(i + 64)

// The operands after the accumulators: whether to add to them, and whether to transpose each factor.
#define ADD_64 "%34"
#define ADD_128 "%66"
#define ADD_192 "%98"
#define ADD_256 "%130"
#define TRANSPOSE_64 "%35, %36"
#define TRANSPOSE_128 "%67, %68"
#define TRANSPOSE_192 "%99, %100"
#define TRANSPOSE_256 "%131, %132"

#define TYPES_fp16 ".f32.f16.f16"
#define TYPES_bf16 ".f32.bf16.bf16"

#define WGMMA_TEXT(width, type) \
    "{ .reg .pred adds; setp.ne.u32 adds, " ADD_##width ", 0;\n" \
    "wgmma.mma_async.sync.aligned.m64n" #width "k16" TYPES_##type " {" NAMES_##width "}, %0, %1, adds, 1, 1, " \
    TRANSPOSE_##width "; }"
#define WGMMA_EXPANDED(...) WGMMA_TEXT(__VA_ARGS__)
#define WGMMA_IF(width) \
    if constexpr (kWidth == width) { \
        asm volatile(WGMMA_EXPANDED(width, STAGED) \
                     : "+l"(a), "+l"(b), SUMS_##width(0) \
                     : "r"(int(adds)), "n"(int(!kAAlongDepth)), "n"(int(!kBAlongDepth))); \
    }

namespace igemm {

constexpr int kMaxSums = 128;  // of one thread

// sums[64 x width] = a[64 x 16] * b[width x 16], accumulating if `adds`. It does not wait.
template <int kWidth, bool kAAlongDepth, bool kBAlongDepth>
__device__ __forceinline__ void wgmma(float (&sums)[kMaxSums], unsigned long long a, unsigned long long b, bool adds) {
    WGMMA_IF(64)
    WGMMA_IF(128)
    WGMMA_IF(192)
    WGMMA_IF(256)
}

}  // namespace igemm
