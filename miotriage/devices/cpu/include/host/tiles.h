// The warp-wide operations of mma.h, on the host's vector unit.
#pragma once

namespace host {

namespace wmma = nvcuda::wmma;

constexpr int kLanes = 32;
constexpr unsigned kTf32Bits = 0xFFFFE000;

template <class T>
struct StoredAs {
    using Type = T;
};
template <>
struct StoredAs<wmma::precision::tf32> {
    using Type = float;
};
template <class T>
using Stored = typename StoredAs<T>::Type;

template <class T>
struct SummedAs {
    using Type = float;
};
template <>
struct SummedAs<signed char> {
    using Type = int;
};
template <>
struct SummedAs<unsigned char> {
    using Type = int;
};

template <class T, int kCount>
struct VectorOf {
    typedef T Type __attribute__((vector_size(kCount * sizeof(T)), aligned(1)));
};
template <class T, int kCount = 8>
using Vector = typename VectorOf<T, kCount>::Type;

// An operand's lanes hold its rows, in order. An accumulator is distributed as on NVIDIA GPUs since Turing, which some
// kernels rely on: in 8x8 blocks, in column-major block order, with two adjacent elements per lane and block.
template <class Use, int M, int N, int K, class T>
struct Tile {
    using Element = Stored<T>;
    static constexpr bool kAccumulator = __is_same(Use, wmma::accumulator);
    static constexpr int kRows = __is_same(Use, wmma::matrix_b) ? K : M;
    static constexpr int kColumns = __is_same(Use, wmma::matrix_a) ? K : N;
    static constexpr int kPerLane = kRows * kColumns / kLanes;
    static constexpr int kRun = kAccumulator ? 2 : kPerLane < kColumns ? kPerLane : kColumns;  // contiguous elements

    HOST_INLINE static constexpr int row(int lane, int i) {
        return kAccumulator ? i / 2 % (kRows / 8) * 8 + lane / 4 : (lane * kPerLane + i) / kColumns;
    }
    HOST_INLINE static constexpr int column(int lane, int i) {
        return kAccumulator ? i / 2 / (kRows / 8) * 8 + lane % 4 * 2 + i % 2 : (lane * kPerLane + i) % kColumns;
    }
};

HOST_INLINE void require_full_warp(LaneMask group) {
    if (group != kAllLanes) miotriage_abort("a WMMA operation was not reached by all 32 lanes of its warp");
}

// An array of fragments is indexed alike by all lanes, so the first lane's stands for all.
HOST_INLINE void trace_fragment(const Fiber* warp, int operand, size_t nbytes, unsigned mode) {
    if constexpr (kTraced) {
        // The lanes' stacks share a region, and a fragment there is valid.
        if (get_region(warp->operands[operand]) != get_region(warp->stack_pointer))
            miotriage_check_fragment(warp, (const void*)warp->operands[operand], nbytes, mode);
    }
}

// Operands: the lane's fragment, the matrix, its stride.
template <class Tile, bool kColumnMajor, bool kStore>
HOST_UNTRACED void complete_transfer(Fiber* warp, LaneMask group) {
    using Element = typename Tile::Element;
    constexpr int kLines = kColumnMajor ? Tile::kColumns : Tile::kRows, kRun = kColumnMajor ? 1 : Tile::kRun;
    struct Run {
        Element elements[kRun];
    };
    require_full_warp(group);
    Element* const matrix = (Element*)warp->operands[1];
    const size_t stride = warp->operands[2], line_bytes = Tile::kRows * Tile::kColumns / kLines * sizeof(Element);
    // CUDA requires more alignment, but only a violation of this one always faults on a GPU.
    require_alignment(matrix, 4);
    require_alignment(matrix + stride, 4);
    // From shared memory, 16-bit operands are loaded by ldmatrix.
    constexpr bool kLdmatrix = !Tile::kAccumulator && sizeof(Element) == 2;
    if (kLdmatrix && (uintptr_t(matrix) | uintptr_t(matrix + stride)) % 16 && miotriage_is_shared(matrix))
        miotriage_abort("misaligned address: each row of a WMMA operand in shared memory must be 16-byte aligned");
    if (is_logging() || needs_check(matrix, (kLines - 1) * stride * sizeof(Element) + line_bytes, kStore))
        miotriage_check_tile(warp, matrix, stride * sizeof(Element), kLines, line_bytes, kStore);
    trace_fragment(warp, 0, Tile::kPerLane * sizeof(Element), !kStore);
#pragma GCC unroll 4
    for (unsigned lane = 0; lane < kLanes; ++lane) {
        if ((Element*)warp[lane].operands[1] != matrix)
            miotriage_abort("the lanes of a WMMA access differ in its address");
        Element* const fragment = (Element*)warp[lane].operands[0];
#pragma GCC unroll 16
        for (int i = 0; i < Tile::kPerLane; i += kRun) {
            const size_t row = Tile::row(lane, i), column = Tile::column(lane, i);
            Run* in_matrix =
                reinterpret_cast<Run*>(matrix + (kColumnMajor ? column * stride + row : row * stride + column));
            Run* in_fragment = reinterpret_cast<Run*>(fragment + i);
            *(kStore ? in_matrix : in_fragment) = *(kStore ? in_fragment : in_matrix);
        }
    }
}

template <class Tile, bool kColumnMajor, bool kStore, class Element>
HOST_INLINE void transfer(const Element* fragment, const Element* matrix, unsigned stride) {
    wait_for_collective(complete_transfer<Tile, kColumnMajor, kStore>, kAllLanes, fragment, matrix, stride);
}

template <class T, int kCount, class Sum>
HOST_INLINE void widen(Sum* to, const Stored<T>* from) {
    constexpr int kStep = kCount < 8 ? kCount : 8;
    using Words = Vector<unsigned, kStep>;
    for (int i = 0; i < kCount; i += kStep) {
        if constexpr (__is_same(T, wmma::precision::tf32)) {
            *(Words*)(to + i) = *(const Words*)(from + i) & kTf32Bits;
        } else if constexpr (__is_same(T, __nv_bfloat16)) {
            *(Words*)(to + i) = __builtin_convertvector(*(const Vector<uint16_t, kStep>*)(from + i), Words) << 16;
#ifdef __F16C__
        } else if constexpr (__is_same(T, __half) && kStep == 8) {
            *(Vector<float>*)(to + i) = __builtin_ia32_vcvtph2ps256(*(const Vector<short>*)(from + i));
#endif
        } else {
            for (int j = i; j < i + kStep; ++j) to[j] = from[j];
        }
    }
}

// Eight sums at a time stay in registers, enough to hide the latency of a fused multiply-add.
template <int M, int N, int K, class Sum>
HOST_INLINE void multiply_tiles(Sum* product, const Sum* a, const Sum* b) {
    constexpr int kVectors = N / 8, kRows = 8 / kVectors;
    for (int first = 0; first < M; first += kRows) {
        Vector<Sum> sums[8] = {};
        for (int k = 0; k < K; ++k) {
#pragma GCC unroll 8
            for (int i = 0; i < 8; ++i)
                sums[i] += a[(first + i / kVectors) * K + k] * *(const Vector<Sum>*)(b + k * N + i % kVectors * 8);
        }
#pragma GCC unroll 8
        for (int i = 0; i < 8; ++i) *(Vector<Sum>*)(product + first * N + i * 8) = sums[i];
    }
}

template <bool kSaturate, class D, class Sum>
HOST_INLINE D accumulate(Sum product, Sum c) {
    if constexpr (!kSaturate)
        return D(product + c);
    else if constexpr (__is_same(Sum, int))
        return to_integer<int>(double(product) + c, Rounding::rz);
    else {
        const float limit = sizeof(D) == 2 ? 65504 : __FLT_MAX__, sum = product + c;
        return D(isnan(sum) ? 0 : fminf(fmaxf(sum, -limit), limit));
    }
}

// Operands: the lane's fragments of d, a, b and c.
template <int M, int N, int K, class T, bool kSaturate, class C, class D>
HOST_UNTRACED void complete_multiplication(Fiber* warp, LaneMask group) {
    using Sum = typename SummedAs<T>::Type;
    using Result = Tile<wmma::accumulator, M, N, K, D>;
    constexpr int kElementsOfA = M * K / kLanes, kElementsOfB = K * N / kLanes;
    require_full_warp(group);
    if (is_logging()) miotriage_log_convergence(warp, group);
    trace_fragment(warp, 0, Result::kPerLane * sizeof(D), kWrite);
    trace_fragment(warp, 1, kElementsOfA * sizeof(Stored<T>), kRead);
    trace_fragment(warp, 2, kElementsOfB * sizeof(Stored<T>), kRead);
    trace_fragment(warp, 3, Result::kPerLane * sizeof(C), kRead);
    alignas(32) Sum a[M * K], b[K * N], product[M * N];
    for (int lane = 0; lane < kLanes; ++lane) {
        widen<T, kElementsOfA>(a + lane * kElementsOfA, (const Stored<T>*)warp[lane].operands[1]);
        widen<T, kElementsOfB>(b + lane * kElementsOfB, (const Stored<T>*)warp[lane].operands[2]);
    }
    multiply_tiles<M, N, K>(product, a, b);
    for (unsigned lane = 0; lane < kLanes; ++lane) {
        const Sum* lane_product = product + Result::row(lane, 0) * N + Result::column(lane, 0);
        const C* c = (const C*)warp[lane].operands[3];
        D sums[Result::kPerLane], *d = (D*)warp[lane].operands[0];
#pragma GCC unroll 8
        for (int i = 0; i < Result::kPerLane; ++i)
            sums[i] = accumulate<kSaturate, D, Sum>(lane_product[Result::row(0, i) * N + Result::column(0, i)], c[i]);
#pragma GCC unroll 8
        for (int i = 0; i < Result::kPerLane; ++i) d[i] = sums[i];
    }
}

template <int M, int N, int K, class T, bool kSaturate, class C, class D>
HOST_INLINE void multiply(D* d, const Stored<T>* a, const Stored<T>* b, const C* c) {
    wait_for_collective(complete_multiplication<M, N, K, T, kSaturate, C, D>, kAllLanes, d, a, b, c);
}

}  // namespace host
