// One Gaussian at one pixel. Both passes run front to back, so the backward pass repeats the forward
// pass's arithmetic exactly and needs only the finished picture from it.
#pragma once

#include "footprint.h"

namespace splat {

constexpr float kMinTransmittance = 1e-4f;  // A pixel this covered takes no more Gaussians.
constexpr float kToBinary = 0.84932180029f; // sqrt(log2(e) / 2): exp(-u^2 / 2) = 2^-(kToBinary * u)^2

template <class F>
struct Sample {
    F u, v;   // as in Footprint, times kToBinary
    F alpha;  // zero where the Gaussian is too faint or the pixel is finished
};

// A footprint made ready for pixels whose coordinates count from a nearby corner.
struct Stencil {
    float u_x, u_y, u_0, v_y, v_0, headroom;

    Stencil() = default;
    SPLAT_FN Stencil(const Footprint<float>& f, float corner_x, float corner_y) {
        float dx = corner_x - f.x, dy = corner_y - f.y;
        u_x = kToBinary * f.inverse_width;
        u_y = -f.shear * u_x;
        u_0 = u_x * (dx - f.shear * dy);
        v_y = kToBinary * f.inverse_height;
        v_0 = v_y * dy;
        headroom = (kToBinary * f.reach) * (kToBinary * f.reach);
    }

    template <class F>
    SPLAT_FN Sample<F> at(F x, F y, F transmittance) const {
        F u = u_x * x + (u_y * y + u_0), v = v_y * y + v_0;
        F exponent = (headroom - v * v) - u * u;
        F alpha = scaled_power_of_two(exponent, kMinAlpha);
        return {u, v, ((exponent >= 0.0f) & (transmittance > kMinTransmittance)) ? alpha : F{}};
    }
};

// Takes the Gaussian's share of the light that still passes, and returns it: the blend weight.
template <class F>
SPLAT_FN F absorb(F alpha, F& transmittance) {
    F weight = alpha * transmittance;
    transmittance -= weight;
    return weight;
}

// The gradient of log(alpha). `tint` is the Gaussian's features dotted with the pixel's gradient.
// `remaining` is that product for all that is not yet blended; it starts as the finished pixel dotted
// with its gradient, less the final transmittance times the gradient of the pixel's alpha.
template <class F>
SPLAT_FN F log_alpha_gradient(F alpha, F weight, F tint, F& remaining) {
    F own = weight * tint;
    remaining -= own;
    return own - remaining * (alpha / (1.0f - alpha));
}

// What a Gaussian sums over its pixels; they give the footprint's gradient.
// The absgrad is the sum of |gradient of log(alpha)|: pixels that disagree do not cancel in it.
enum Moment { kOne, kU, kV, kUU, kUV, kVV, kAbsgrad, kMoments };

template <class F>
SPLAT_FN void add_moments(F* moments, const Sample<F>& s, F d_log_alpha) {
    F by_u = d_log_alpha * s.u, by_v = d_log_alpha * s.v;
    moments[kOne] += d_log_alpha;
    moments[kU] += by_u;
    moments[kV] += by_v;
    moments[kUU] += by_u * s.u;
    moments[kUV] += by_u * s.v;
    moments[kVV] += by_v * s.v;
    moments[kAbsgrad] += absolute(d_log_alpha);
}

// Linear in the moments, so parts of a picture, or groups of channels, may be converted apart and added.
template <class F>
SPLAT_FN Footprint<F> footprint_gradient(const Footprint<F>& f, const F* moments) {
    constexpr float first = 1.0f / kToBinary, second = first * first;
    F d_x = first * moments[kU] * f.inverse_width;
    F height = 1.0f / f.inverse_height;
    return {d_x,
            first * moments[kV] * f.inverse_height - f.shear * d_x,
            -second * moments[kUU] / f.inverse_width,
            second * moments[kUV] * f.inverse_width * height,
            -second * moments[kVV] * height,
            moments[kOne] / f.opacity,
            F{},
            moments[kAbsgrad]};
}

}  // namespace splat
