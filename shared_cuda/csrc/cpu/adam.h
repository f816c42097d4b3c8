// Adam over a run of values, in a loop that the compiler vectorises.
#pragma once

#include "simd.h"
// The lane type comes before the maths.
#include "../math/adam.h"

namespace splat {

SPLAT_FN void adam_run(AdamStep step, int size, const float* __restrict rates, const float* __restrict gradient,
                       float* __restrict values, float* __restrict mean, float* __restrict square) {
#pragma omp simd
    for (int i = 0; i < size; ++i) adam_update(step, rates[i], gradient[i], values[i], mean[i], square[i]);
}

inline void fill_rates(const Sink& sink, int period, float* rates, int size) {
    for (int i = 0; i < size; ++i) rates[i] = i % period ? sink.rate : sink.leading_rate;
}

}  // namespace splat
