// What training adds to one footprint's gradient, and notes from it.
#pragma once

#include "../kernels.h"
#include "footprint.h"

namespace splat {

SPLAT_FN void tally_one(const Tally& t, int64_t index) {
    const Footprint<float>& f = reinterpret_cast<const Footprint<float>*>(t.footprints)[index];
    Footprint<float>& d = reinterpret_cast<Footprint<float>*>(t.d_footprints)[index];
    float absgrad = 0.0f, inverse_area = f.inverse_width * f.inverse_height;
    if (f.reach > 0.0f) {
        absgrad = d.reach;
        // The outline holds pi * reach^2 / inverse_area pixels, and reach^2 = 2 log(opacity / kMinAlpha).
        if (f.opacity < t.faint) {
            float cost = t.overdraw_weight * minimum(1.0f, 3.14159265f * f.reach * f.reach / (inverse_area * t.pixels));
            d.inverse_width -= cost / f.inverse_width;
            d.inverse_height -= cost / f.inverse_height;
            d.opacity += 2.0f * cost / (f.reach * f.reach * f.opacity);
        }
    }
    if (!t.statistics) return;
    float* statistics = t.statistics + 3 * index;
    if (absgrad > 0.0f) statistics[0] += absgrad * t.focal * root(inverse_area), statistics[1] += 1.0f;
    statistics[2] = absgrad > 0.0f ? 0.0f : statistics[2] + 1.0f;
}

}  // namespace splat
