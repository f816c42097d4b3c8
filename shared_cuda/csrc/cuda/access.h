// Reads and writes of 16 bytes at a time.
#pragma once

#include "../math/footprint.h"
#include "launch.h"

namespace splat {

// To global memory. The compiler splits a plain assignment of a float4 into four stores when it pleases.
SPLAT_FN void store_wide(float* to, float x, float y, float z, float w) {
    __stwb(reinterpret_cast<float4*>(to), make_float4(x, y, z, w));
}

// Size consecutive floats. If Wide, they are four and lie on a 16-byte boundary in global memory.
template <int Size, bool Wide>
struct Run {
    static_assert(!Wide || Size == 4);
    float at[Size];

    static SPLAT_FN Run load(const float* from) {
        if constexpr (Wide) {
            float4 four = *reinterpret_cast<const float4*>(from);
            return {{four.x, four.y, four.z, four.w}};
        } else {
            Run run;
            SPLAT_UNROLL
            for (int i = 0; i < Size; ++i) run.at[i] = from[i];
            return run;
        }
    }

    SPLAT_FN void store(float* to) const {
        if constexpr (Wide) {
            store_wide(to, at[0], at[1], at[2], at[3]);
        } else {
            SPLAT_UNROLL
            for (int i = 0; i < Size; ++i) to[i] = at[i];
        }
    }
};

// Footprints are always read wide. Any range of rows of a tensor that torch allocated passes.
template <class... T>
void require_aligned_footprints(const T*... rows) {
    if (!aligned(rows...)) throw std::invalid_argument("footprints must start on a 16-byte boundary");
}

SPLAT_FN Footprint<float> load_footprint(const float* rows, int64_t index) {
    const float4* halves = reinterpret_cast<const float4*>(rows) + 2 * index;
    float4 a = halves[0], b = halves[1];
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
}

SPLAT_FN void store_footprint(float* rows, int64_t index, const Footprint<float>& f) {
    float* row = rows + index * kFootprintFloats;
    store_wide(row, f.x, f.y, f.inverse_width, f.shear);
    store_wide(row + 4, f.inverse_height, f.opacity, f.depth, f.reach);
}

}  // namespace splat
