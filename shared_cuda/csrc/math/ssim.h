// L1 and SSIM of one window or pixel. SSIM uses the 11x11 Gaussian window of deviation 1.5 and only
// windows that lie wholly inside the picture, as its authors and nerfstudio do.
#pragma once

#include "../kernels.h"
#include "lane.h"

namespace splat {

constexpr int kWindow = 11;

SPLAT_FN constexpr float window_weight(int tap) {
    int distance = tap < 5 ? 5 - tap : tap - 5;
    return distance == 0   ? 0.26601172486f
           : distance == 1 ? 0.21300553771f
           : distance == 2 ? 0.10936068951f
           : distance == 3 ? 0.03600077213f
           : distance == 4 ? 0.00759875814f
                           : 0.00102838008f;
}

// The four pictures that are blurred, x being the render and y the target.
enum Statistic { kX, kY, kSquares, kProduct, kStatistics };
// SSIM's derivatives by the blurred kX, kSquares and kProduct. They are blurred in turn.
enum Slope { kByX, kBySquares, kByProduct, kSlopes };

template <class F>
SPLAT_FN void pixel_statistics(F x, F y, F* statistics) {
    statistics[kX] = x;
    statistics[kY] = y;
    statistics[kSquares] = x * x + y * y;
    statistics[kProduct] = x * y;
}

template <class F>
SPLAT_FN F window_ssim(const F* blurred, F* slopes) {
    constexpr float c1 = 0.01f * 0.01f, c2 = 0.03f * 0.03f;
    F x = blurred[kX], y = blurred[kY], product = x * y, squares = x * x + y * y;
    F brightness = 2.0f * product + c1, structure = 2.0f * (blurred[kProduct] - product) + c2;
    F brightness_norm = squares + c1, structure_norm = blurred[kSquares] - squares + c2;
    F inverse = 1.0f / (brightness_norm * structure_norm);
    F ssim = brightness * structure * inverse;
    slopes[kByX] = 2.0f * inverse * (y * (structure - brightness) - x * ssim * (structure_norm - brightness_norm));
    slopes[kBySquares] = -ssim * brightness_norm * inverse;
    slopes[kByProduct] = 2.0f * brightness * inverse;
    return ssim;
}

// The gradient of the comparison's loss at one pixel.
template <class F>
SPLAT_FN F pixel_gradient(F x, F y, const F* blurred_slopes, const Comparison& c) {
    F l1 = x > y ? all<F>(c.l1_factor) : (x < y ? all<F>(-c.l1_factor) : F{});
    F ssim = blurred_slopes[kByX] + 2.0f * x * blurred_slopes[kBySquares] + y * blurred_slopes[kByProduct];
    return l1 + 2.0f * c.square_factor * (x - y) - c.ssim_factor * ssim;
}

}  // namespace splat
