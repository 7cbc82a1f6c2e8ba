// The OCP formats, in software on every chip. Constructors round to nearest even and saturate.
#pragma once
#include <rocm/narrow.h>

namespace rocm_shim {

template <int kMantissaBits>
struct Fp8 {
    unsigned char __x;

    Fp8() = default;
    template <class T>
    __device__ explicit Fp8(T value) : __x(Fp8Format<kMantissaBits>::encode(float(value))) {}
    template <class T>
    __device__ explicit operator T() const { return T(Fp8Format<kMantissaBits>::decode(__x)); }
};

}  // namespace rocm_shim

#define __hip_fp8_e4m3 rocm_shim::Fp8<3>
#define __hip_fp8_e5m2 rocm_shim::Fp8<2>
typedef unsigned char __hip_fp8_storage_t;
