// A Gaussian's alpha down a run of blocks. Its logarithm is a parabola, so from block to block alpha grows by a
// factor that itself changes by a constant factor: two multiply-adds take the place of an exponential.
#pragma once

#include "tiling.h"
// The lane type comes before the maths.
#include "../math/blend.h"

namespace splat {

constexpr int kBatch = 16;  // runs that are made ready together

// A block that touches an outline holds no alpha below 2^-190, as no projected Gaussian is thinner than its
// dilation. Times this, such a lane is still a normal float, and can grow back.
constexpr float kRaised = 0x1p120f;

// Transmittance is held in this unit, so that one comparison finds faint Gaussians and finished pixels.
constexpr float kClear = kMinAlpha / kMinTransmittance;

struct Walk {
    Floats raised, growth;  // alpha times kRaised, and the share of itself that it gains by the next block
    float bend, bend_less_one;  // the factor of 1 + growth

    // Alpha at this block, as in Stencil::at. It then moves on to the next.
    SPLAT_FN Floats step(Floats transmittance) {
        Floats alpha = raised * (1.0f / kRaised);
        raised += raised * growth;
        growth = growth * bend + bend_less_one;
        return minimum(transmittance, alpha) > kMinAlpha ? alpha : Floats{};
    }
};

// The starts of up to kBatch consecutive runs of one tile's list.
class Walks {
public:
    // Compiled once, so that all passes round alike.
    Walks(const Tiling&, int tile, int at, int count);

    SPLAT_FN Walk operator[](int i) const { return {raised[i], growth[i], bend[i], bend_less_one[i]}; }

    // The moments of blend.h but for the pull, from running sums down the run: `sums[0]` adds up the gradient of
    // log(alpha), and after each block each further sum adds the one before it.
    SPLAT_FN void moments(int i, Run run, const Floats* sums, Floats* moments) const {
        // Weighted by the number of blocks from the run's end, and by its square.
        Floats plain = sums[0], once = sums[1], twice = 2.0f * sums[2] - once;
        float length = run.end - run.first, du = kBlockHeight * u_y[i], dv = kBlockHeight * v_y[i];
        Floats u = first_u(i) + length * du, v = first_v(i) + length * dv;
        moments[kOne] = plain;
        moments[kU] = u * plain - du * once;
        moments[kV] = v * plain - dv * once;
        Floats u_once = u * once - du * twice;
        moments[kUU] = u * moments[kU] - du * u_once;
        moments[kUV] = v * moments[kU] - dv * u_once;
        moments[kVV] = v * moments[kV] - dv * (v * once - dv * twice);
    }

private:
    SPLAT_FN Floats first_u(int i) const {
        Floats u = u_x[i] * from_lanes([](int lane) { return float(lane % kTileWidth); }) + u_0[i];
        return kBlockHeight == 1 ? u : u + u_y[i] * lane_rows();
    }
    SPLAT_FN Floats first_v(int i) const {
        return kBlockHeight == 1 ? all<Floats>(v_0[i]) : v_0[i] + v_y[i] * lane_rows();
    }
    static SPLAT_FN Floats lane_rows() { return from_lanes([](int lane) { return float(lane / kTileWidth); }); }

    Floats raised[kBatch], growth[kBatch];
    // As in Stencil, from the centre of the run's first pixel.
    float u_x[kBatch], u_y[kBatch], u_0[kBatch], v_y[kBatch], v_0[kBatch], bend[kBatch], bend_less_one[kBatch];
};

}  // namespace splat
