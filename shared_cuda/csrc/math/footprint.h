// A projected Gaussian, and which pixels it can reach.
#pragma once

#include "algebra.h"

namespace splat {

constexpr float kMinAlpha = 1.0f / 255.0f;  // Fainter than this, a Gaussian leaves a pixel alone.
constexpr float kMaxOpacity = 0.999f;

// At an offset (dx, dy) from its centre, alpha = opacity * exp(-(u^2 + v^2) / 2), where
//     u = (dx - shear * dy) * inverse_width,   v = dy * inverse_height.
// This is the Cholesky factor of the usual conic. It costs fewer operations per pixel, and a long thin
// Gaussian loses no precision in it.
template <class F>
struct Footprint {
    F x, y;
    F inverse_width, shear, inverse_height;
    F opacity;
    F depth;
    // The length of (u, v) at which alpha falls to kMinAlpha. Zero marks a Gaussian that is not drawn.
    // It has no gradient: in a footprint's gradient this field holds the Gaussian's absgrad (see blend.h).
    F reach;
};

constexpr int kFootprintFloats = 8;

template <class F>
struct Span {
    F low, high;  // Empty when low > high.
};

// The ellipse inside which alpha is at least kMinAlpha.
template <class F>
struct Outline {
    F x, y, reach, inverse_height;
    F width;       // pixels along x per unit of u
    F lean;        // pixels along x per unit of v
    F half_width, half_height;
    F rightmost;   // v at the point of greatest x

    Outline() = default;
    SPLAT_FN explicit Outline(const Footprint<F>& f)
        : x(f.x), y(f.y), reach(f.reach), inverse_height(f.inverse_height), width(1.0f / f.inverse_width) {
        F height = 1.0f / f.inverse_height;
        lean = f.shear * height;
        F deviation_x = root(width * width + lean * lean);
        half_width = reach * deviation_x;
        half_height = reach * height;
        rightmost = reach * lean / deviation_x;
    }

    SPLAT_FN Span<F> columns() const { return {x - half_width, x + half_width}; }
    SPLAT_FN Span<F> rows() const { return {y - half_height, y + half_height}; }

    // The range of x that it covers between two heights.
    SPLAT_FN Span<F> columns_between(float top, float bottom) const {
        F first = (top - y) * inverse_height, last = (bottom - y) * inverse_height;
        F left = clamp(-rightmost, first, last), right = clamp(rightmost, first, last);
        F left_room = reach * reach - left * left, right_room = reach * reach - right * right;
        F low = x + lean * left - width * root(maximum(left_room, F{}));
        F high = x + lean * right + width * root(maximum(right_room, F{}));
        return {low, ((first <= reach) & (last >= -reach)) ? high : all<F>(-1e30f)};
    }
};

// The cells, each `size` pixels wide, that hold a pixel centre inside `pixels`: truncate both ends to
// get [first, end) within [0, count]. A hundredth of a pixel of slack absorbs rounding.
template <class F>
SPLAT_FN Span<F> cells(Span<F> pixels, int size, int count) {
    float per_pixel = 1.0f / size;
    F limit = all<F>(float(count));
    return {clamp((pixels.low + 0.49f) * per_pixel, F{}, limit),
            clamp((pixels.high - 0.49f) * per_pixel + 1.0f, F{}, limit)};
}

}  // namespace splat
