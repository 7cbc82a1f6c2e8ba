// nvcuda::wmma. Each lane holds part of a fragment. When all lanes have arrived, one executes the whole operation.
#pragma once
#include <hide_user_macros.h>
#include <cuda_bf16.h>

namespace nvcuda::wmma {
struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;
namespace precision {
struct tf32;
}
enum layout_t { mem_row_major, mem_col_major };
}  // namespace nvcuda::wmma

#include <host/tiles.h>

namespace nvcuda::wmma {

template <class Use, int M, int N, int K, class T, class Layout = void>
struct fragment {
    static_assert(warpSize == 32, "WMMA needs warps of 32 lanes");
    using Tile = host::Tile<Use, M, N, K, T>;
    using element_type = T;
    using storage_element_type = typename Tile::Element;
    static constexpr int num_elements = Tile::kPerLane, num_storage_elements = num_elements;
    storage_element_type x[num_elements];
};

template <class Use, int M, int N, int K, class T, class Layout>
HOST_INLINE void fill_fragment(fragment<Use, M, N, K, T, Layout>& tile, host::Stored<T> value) {
    for (auto& element : tile.x) element = value;
}

template <class Use, int M, int N, int K, class T, class Layout>
HOST_INLINE void load_matrix_sync(fragment<Use, M, N, K, T, Layout>& to, const host::Stored<T>* from, unsigned stride) {
    static_assert(!__is_same(Use, accumulator), "loading an accumulator needs a layout");
    host::transfer<host::Tile<Use, M, N, K, T>, __is_same(Layout, col_major), false>(to.x, from, stride);
}

template <int M, int N, int K, class T>
HOST_INLINE void load_matrix_sync(fragment<accumulator, M, N, K, T>& to, const T* from, unsigned stride,
                                  layout_t layout) {
    using Tile = host::Tile<accumulator, M, N, K, T>;
    layout == mem_col_major ? host::transfer<Tile, true, false>(to.x, from, stride)
                            : host::transfer<Tile, false, false>(to.x, from, stride);
}

template <int M, int N, int K, class T>
HOST_INLINE void store_matrix_sync(T* to, const fragment<accumulator, M, N, K, T>& from, unsigned stride,
                                   layout_t layout) {
    using Tile = host::Tile<accumulator, M, N, K, T>;
    layout == mem_col_major ? host::transfer<Tile, true, true>(from.x, to, stride)
                            : host::transfer<Tile, false, true>(from.x, to, stride);
}

template <int M, int N, int K, class T, class LayoutA, class LayoutB, class C, class D>
HOST_INLINE void mma_sync(fragment<accumulator, M, N, K, D>& d, const fragment<matrix_a, M, N, K, T, LayoutA>& a,
                          const fragment<matrix_b, M, N, K, T, LayoutB>& b, const fragment<accumulator, M, N, K, C>& c,
                          bool saturate = false) {
    if (saturate)
        host::multiply<M, N, K, T, true>(d.x, a.x, b.x, c.x);
    else
        host::multiply<M, N, K, T, false>(d.x, a.x, b.x, c.x);
}

// Rounds to nearest, ties away from zero.
HOST_INLINE float __float_to_tf32(float value) {
    return isfinite(value) ? __uint_as_float((__float_as_uint(value) + 0x1000) & host::kTf32Bits) : value;
}

}  // namespace nvcuda::wmma

#include <show_user_macros.h>
