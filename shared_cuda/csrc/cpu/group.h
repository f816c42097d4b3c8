// Between rows in memory and lanes of Gaussians.
#pragma once

#include <algorithm>
#include <array>

#include "../kernels.h"
#include "simd.h"
// The lane type comes before the maths.
#include "../math/projection.h"

namespace splat {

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
        return columns<Width>(rows);
    }

    template <int Width>
    static SPLAT_FN std::array<Floats, Width> columns(const float* rows) {
        std::array<Floats, Width> result;
        SPLAT_UNROLL
        for (int c = 0; c < Width; ++c) result[c] = from_lanes([&](int lane) { return rows[lane * Width + c]; });
        return result;
    }

    template <int Width>
    SPLAT_FN void to_rows(const std::array<Floats, Width>& columns, float* rows) const {
        for (int lane = 0; lane < size; ++lane) {
            SPLAT_UNROLL
            for (int c = 0; c < Width; ++c) rows[lane * Width + c] = columns[c][lane];
        }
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
