// A vector of consecutive Gaussians, and their rows in memory.
#pragma once

#include <algorithm>
#include <array>

#include "../kernels.h"
#include "transpose.h"
// The lane type comes before the maths.
#include "../math/projection.h"

namespace splat {

SPLAT_FN Footprint<Floats> footprint_of(const std::array<Floats, kFootprintFloats>& f) {
    return {f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]};
}

// Up to kLanes consecutive Gaussians.
struct Group {
    int64_t first;
    int size;

    // Columns of a (count, Width) array. Lanes past the end hold zeros.
    template <int Width>
    SPLAT_FN std::array<Floats, Width> read(const float* array) const {
        const float* rows = array + first * Width;
        float padded[kLanes * Width];
        if (size < kLanes) {
            std::fill(std::copy_n(rows, size * Width, padded), padded + kLanes * Width, 0.0f);
            rows = padded;
        }
        return read_columns<Width>(rows_at<Width>(rows));
    }

    template <int Width>
    SPLAT_FN void write(const std::array<Floats, Width>& columns, float* array) const {
        float *rows = array + first * Width, padded[kLanes * Width];
        write_columns<Width>(columns.data(), rows_at<Width>(size < kLanes ? padded : rows));
        if (size < kLanes) std::copy_n(padded, size * Width, rows);
    }

    SPLAT_FN Footprint<Floats> footprint(const float* array) const {
        return footprint_of(read<kFootprintFloats>(array));
    }

    SPLAT_FN void write(const Footprint<Floats>& f, float* array) const {
        write<kFootprintFloats>({f.x, f.y, f.inverse_width, f.shear, f.inverse_height, f.opacity, f.depth, f.reach},
                                array);
    }

    SPLAT_FN Shape<Floats> shape(const Gaussians& g) const {
        auto mean = read<3>(g.means), scale = read<3>(g.log_scales);
        auto q = read<4>(g.wxyz);
        return {{mean[0], mean[1], mean[2]}, {scale[0], scale[1], scale[2]}, q[0], {q[1], q[2], q[3]},
                read<1>(g.logit_opacities)[0]};
    }
};

template <class Visit>
void for_each_group(int64_t begin, int64_t end, const Visit& visit) {
    for (int64_t first = begin; first < end; first += kLanes) {
        visit(Group{first, int(std::min<int64_t>(kLanes, end - first))});
    }
}

}  // namespace splat
