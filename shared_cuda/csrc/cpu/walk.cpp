#include "walk.h"

namespace splat {

Walks::Walks(const Tiling& tiling, int tile, int at, int count) {
    float left = tiling.left(tile) + 0.5f, top = tiling.top(tile) + 0.5f;
    float headroom[kBatch];
    int32_t indices[kBatch];
    float firsts[kBatch];
    std::fill_n(indices, kBatch, tiling.indices[at]);
    std::fill_n(firsts, kBatch, 0.0f);
    for (int i = 0; i < count; ++i) indices[i] = tiling.indices[at + i], firsts[i] = tiling.runs[at + i].first;
    for (int i = 0; i < count; i += kLanes) {
        Footprint<Floats> f = tiling.gather(indices + i);
        Floats dx = left - f.x, dy = (top + float(kBlockHeight) * load(firsts + i)) - f.y;
        Floats across = kToBinary * f.inverse_width, leaning = -f.shear * across, down = kToBinary * f.inverse_height;
        store(u_x + i, across);
        store(u_y + i, leaning);
        store(u_0 + i, across * (dx - f.shear * dy));
        store(v_y + i, down);
        store(v_0 + i, down * dy);
        store(headroom + i, (kToBinary * f.reach) * (kToBinary * f.reach));
        Floats curvature = -2.0f * kBlockHeight * kBlockHeight * (leaning * leaning + down * down);
        store(bend + i, exponential(0.69314718056f * curvature));
        store(bend_less_one + i, power_of_two_less_one(curvature));
    }
    for (int i = 0; i < count; ++i) {
        Floats u = first_u(i), v = first_v(i), exponent = (headroom[i] - v * v) - u * u;
        raised[i] = exponent > -230.0f ? scaled_power_of_two(exponent, kMinAlpha * kRaised) : Floats{};
        Floats du = all<Floats>(kBlockHeight * u_y[i]), dv = all<Floats>(kBlockHeight * v_y[i]);
        growth[i] = -dv * (2.0f * v + dv) - du * (2.0f * u + du);
    }
    for (int i = 0; i < count; ++i) growth[i] = power_of_two_less_one(growth[i]);
}

}  // namespace splat
