// Accesses to shared and local arrays. Tests find lines by their trailing comments.
#include <mma.h>

#include <array>

using namespace nvcuda;

// Every array has 8 elements of 4 bytes.
struct Pair {
    int first[8], second[8];
};

__shared__ int file_scope[8];

template <int kCount>
__device__ int* get_buffer() {
    __shared__ int in_template[kCount];
    return in_template;
}

struct WithConstructor {
    int value;
    __device__ WithConstructor() {}
};

extern "C" __global__ void access_shared(int* y, int how, int i) {
    __shared__ __align__(16) int left[8], middle[8], right[2][4];
    __shared__ Pair pair;
    __shared__ WithConstructor objects[8];
    extern __shared__ int dynamic[];
    if (blockIdx.x != 1 || threadIdx.x != 33) return;
    left[0] = middle[0] = right[0][0] = 1;
    if (how == 0) middle[i] = 7;  // middle
    if (how == 1) y[1] = right[0][i];  // right
    if (how == 2) file_scope[i] = 7;  // file_scope
    if (how == 3) get_buffer<8>()[i] = 7;  // in_template
    if (how == 4) pair.first[i] = 7;  // first
    if (how == 5) dynamic[i] = 7;  // dynamic
    if (how == 6) atomicAdd(middle + i, 1);  // shared atomic
    if (how == 7) memcpy(y + 1, middle + i, 4 * blockIdx.x);  // shared memcpy
    if (how == 8) memset(middle + i, 0, 4);  // shared memset
    if (how == 9) objects[i].value = 7;  // objects
    if (how == 10) middle[unsigned(i)] = 7;  // shared unsigned
    if (how == 11) *reinterpret_cast<int4*>(middle + i) = {};  // shared vector
    __syncthreads();
    y[0] = left[0] + right[0][0];
}

struct Accumulator {
    int before, sums[8], after;
    __device__ void add(int i) { sums[i] += 1; }  // sums
};

__device__ void store(int* pointer, int i) { pointer[i] = 7; }  // passed

typedef int Quad[4];

struct Aliased {
    using Storage = int[8];
    Storage stored;
    int after;
};

struct Packed {
    long words[4];
    __device__ int* data() { return reinterpret_cast<int*>(words); }
};

struct Punned {
    long words[4];
    __device__ int& operator[](int i) { return reinterpret_cast<int*>(words)[i]; }
};

struct Fragment {
    int elements[8];
    __device__ int& operator[](int i) { return elements[i]; }
};

__device__ int sum_range(const int* first, const int* last) {
    int total = 0;
    while (first != last) total += *first++;  // range
    return total;
}

__device__ void access_indirect_types(int* y, int how, int i) {
    Quad quads[2] = {};
    Aliased::Storage aliased = {}, decayed = {};
    Aliased holder = {};
    std::array<int, 8> standard = {}, exposed = {};
    Packed packed = {};
    Punned punned = {};
    Fragment fragment = {};
    if (how == 11) quads[0][i] = 7;  // quads
    if (how == 12) aliased[i] = 7;  // aliased
    if (how == 13) store(decayed, i);
    if (how == 14) holder.stored[i] = 7;  // stored
    if (how == 15) standard[i] = 7;  // standard
    if (how == 16) store(exposed.data(), i);
    if (how == 17) store(packed.data(), i);
    if (how == 18) punned[i] = 7;  // punned
    if (how == 19) store(&fragment[i], 0);
    const int j = y[2];
    y[1] = quads[j][j] + aliased[j] + holder.stored[j] + standard[j] + punned[j] + fragment[j];
}

// `count` is 8, and `extra` shifts one range.
extern "C" __global__ void use_end_pointers(int* y, int count, int extra) {
    Fragment fragment = {{1, 2, 3, 4, 5, 6, 7, 8}};
    std::array<std::array<int, 2>, 2> nested = {{{1, 2}, {3, 4}}};
    static_assert(nested.size() == 2);
    for (int* p = &fragment[0]; p != &fragment[count]; ++p) y[0] += *p;
    const int* end = &fragment[count];
    for (const int* p = &fragment[0]; p < end; ++p) y[1] += *p;
    y[2] = sum_range(&fragment[extra], &fragment[count] - 0 + extra);
    y[3] = sum_range(&fragment[0], &fragment[count]) + sum_range(&y[0], &y[1]);
    y[4] = nested[count - 7][count - 8];
}

extern "C" __global__ void access_local(int* y, int how, int i, Pair argument) {
    int before[8] = {1}, plain[8] = {}, grid[2][4] = {}, after[8] = {1};
    __align__(16) int passed[8] = {};
    Accumulator accumulator = {};
    __syncthreads();
    if (blockIdx.x != 1 || threadIdx.x != 33) return;
    if (how == 0) plain[i] = 7;  // plain
    if (how == 1) y[1] = grid[0][i];  // grid
    if (how == 2) store(passed, i);
    if (how == 3) accumulator.add(i);
    if (how == 4) y[1] = argument.first[i];  // argument
    if (how == 5) memcpy(y + 1, passed + i, 4 * blockIdx.x);  // local memcpy
    if (how == 6) plain[unsigned(i)] = 7;  // local unsigned
    if (how == 7) *reinterpret_cast<int4*>(&passed[i]) = {};  // local vector
    if (how == 8) {
#pragma unroll
        for (int j = 0; j <= 8; ++j) plain[j] = 7;  // unrolled
    }
    if (how == 9) store(accumulator.sums, i);
    if (how == 10) {
        long4 wide{};
        int* const words{reinterpret_cast<int*>(&wide)};
        words[i] = 7;  // cast
        y[1] = wide.x;
    }
    if (how > 10) access_indirect_types(y, how, i);
    y[0] = before[y[2]] + after[y[2]] + accumulator.before + accumulator.after;
    y[3] = plain[y[2]] + passed[y[2]] + accumulator.sums[y[2]];
}

extern "C" __global__ void access_tile(int stride, int index) {
    __shared__ __align__(32) float tile[16 * 16];
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> fragments[2];
    for (auto& fragment : fragments) wmma::fill_fragment(fragment, 0.0f);
    wmma::store_matrix_sync(tile, fragments[index], stride, wmma::mem_row_major);  // tile
}

__device__ int sum_levels(int level, const int* outer) {
    int own[2] = {level, 0};
    return level ? sum_levels(level - 1, own) + own[0] + outer[0] : 0;
}

constexpr int get_second(int a, int b) {
    int both[2] = {a, b};
    const int* pointer = both;
    return pointer[0] * 0 + both[1];
}

template <class T, int kCount>
struct Vector {
    T items[kCount], *rest;
    __device__ T& operator[](int i) { return items[i]; }
};

struct Flexible {
    int count, values[1];
};

// The values in `kept` are in registers during calls that have arguments on the stack, or that use those registers.
__device__ float sum_pair(Pair pair, int i) {
    return i < 8 ? pair.first[i] + sum_pair(pair, i + 1) * pair.second[i] : 0;
}

template <bool kStackArguments>
__global__ void call_functions(const float* x, float* y, Pair pair) {
    const float kept[] = {x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9], x[10], x[11]};
    y[0] = kStackArguments ? sum_pair(pair, x[0]) : powf(x[2], x[3]) + erfcf(x[0]);
    memcpy(y + 13, x, 4 * int(x[11] + 501));
#pragma unroll
    for (int i = 0; i < 6; ++i) y[1 + i] = kept[i], y[7 + i] = kept[6 + i];
}

// Valid code that the rewriting must preserve. `one` is 1.
extern "C" __global__ void use_arrays_validly(int* y, int one) {
    int values[] = {1, 2, 3, 4}, copy[2] = {values[one], values[2]}, *pointers[2] = {values, copy};
    int total = 0;
    for (const int* p = values; p != &values[4 * one]; ++p) total += *p;
    *y++ = total + sizeof values + pointers[one][one];
    *y++ = sum_levels(3 * one, values);
    *y++ = Vector<int, get_second(1, 2)>{{5, 6}}[one];
    const auto by_value = [=] { return values[one]; };
    const auto shadowing = [](Vector<int, 2> values, int* items) { return values[1] + items[3]; };
    values[one] = 20;
    *y++ = by_value() + shadowing({{5, 6}}, values);
    switch (one) {
        case 0:
            int skipped[2];
        case 1:
            store(skipped, one);
            *y++ = skipped[one];
    }
    Vector<Vector<int, 2>, 2> nested[2] = {};
    nested[one].items[copy[0] - one].items[one] = total * copy[one];
    *y++ = nested[1][1][1];
    *y++ = reinterpret_cast<Flexible*>(values)->values[2 * one];
    typedef int Row[2];
    decltype(copy) same = {8, 9};
    const Row* row = &copy;
    *y++ = one ? same[one] : total * copy[one];
    *y++ = (*row)[one];
}
