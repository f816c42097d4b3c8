// The maths in this folder is templated on a lane type F: `float` for one CUDA thread, or a vector of
// pixels or Gaussians on the CPU. Branches are written `mask ? a : b`, which means the same for both.
// A back end with another lane type declares these functions for it before it includes the maths.
#pragma once

#include <math.h>

#ifdef __CUDACC__
#define SPLAT_FN __device__ __forceinline__
#define SPLAT_UNROLL _Pragma("unroll")
#else
#define SPLAT_FN inline __attribute__((always_inline))
#define SPLAT_UNROLL _Pragma("GCC unroll 16")
#endif

namespace splat {

SPLAT_FN float minimum(float a, float b) { return a < b ? a : b; }
SPLAT_FN float maximum(float a, float b) { return a > b ? a : b; }
SPLAT_FN float absolute(float x) { return fabsf(x); }
SPLAT_FN float root(float x) { return sqrtf(x); }
SPLAT_FN float exponential(float x) { return expf(x); }
SPLAT_FN float logarithm(float x) { return logf(x); }
// factor * 2^x, for the inner loop: the relative error may reach 1e-5, and x below -100 gives anything.
SPLAT_FN float scaled_power_of_two(float x, float factor) { return factor * exp2f(x); }

// `value` in every lane.
template <class F>
SPLAT_FN F all(float value) {
    return value - F{};
}

}  // namespace splat
