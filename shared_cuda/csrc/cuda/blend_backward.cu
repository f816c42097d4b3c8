// The backward pass, and lifting, which is its part for the features. Both replay the forward pass. A Gaussian's
// sums over a band's 128 pixels are formed in registers, and end up one in each lane. A single atomic instruction
// then adds them all to the Gaussian's rows.
#include "band.h"

namespace splat {
namespace {

constexpr int kBlock = 256;

// Null but for `footprints`, `values` and `d_features` when lifting.
struct Arrays {
    const float *footprints, *values;
    float *d_features, *moments;
    const float *features, *image, *alpha, *d_alpha;
};

template <int C, bool Geometry>
__global__ void __launch_bounds__(kTileThreads) replay(Canvas canvas, Tiling tiling, Channels<C> channels, Arrays in) {
    Band band(canvas, tiling);
    float gradients[kPixels][C] = {};
    [[maybe_unused]] float remaining[kPixels] = {};
    SPLAT_UNROLL
    for (int p = 0; p < kPixels; ++p) {
        if (!band.inside(p)) continue;
        int64_t pixel = band.pixel(p);
        channels.read(in.values, pixel, gradients[p]);
        if constexpr (Geometry) {
            float colour[C];
            channels.read(in.image, pixel, colour);
            if (in.d_alpha && channels.first == 0) remaining[p] = (in.alpha[pixel] - 1.0f) * in.d_alpha[pixel];
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) remaining[p] += colour[c] * gradients[p][c];
            float gain[C];
            channels.read_gain(canvas.gain, gain);
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) gradients[p][c] *= gain[c];
        }
    }

    // The column that this lane adds to: first come the channels, and then the moments.
    int lane = lane_index();
    uint32_t stride = lane < C ? channels.stride : kFootprintFloats;
    float* column = nullptr;
    if (lane < channels.size) column = in.d_features + channels.first + lane;
    if (Geometry && lane >= C && lane < C + kMoments) column = in.moments + (lane - C);

    auto sum_over_pixels = [&](const auto& entry) {
        float sums[C + (Geometry ? kMoments : 0)] = {};
        band.absorb_into_pixels(entry, [&](int p, [[maybe_unused]] const Sample<float>& sample, float weight) {
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) sums[c] += weight * gradients[p][c];
            if constexpr (Geometry) {
                float tint = entry.features[0] * gradients[p][0];
                SPLAT_UNROLL
                for (int c = 1; c < C; ++c) tint += entry.features[c] * gradients[p][c];
                add_moments(sums + C, sample, log_alpha_gradient(sample.alpha, weight, tint, remaining[p]));
            }
        });
        float total = sum_per_lane(sums);
        if (column && total != 0.0f) atomicAdd(column + uint64_t(entry.index) * stride, total);
    };
    if constexpr (Geometry) band.for_each_gaussian(tiling, in.footprints, in.features, channels, sum_over_pixels);
    else band.for_each_gaussian(tiling, in.footprints, nullptr, Channels<1>{}, sum_over_pixels);
}

// Turns each row of moments into the footprint's gradient.
__global__ void __launch_bounds__(kBlock) convert_moments(int count, const float* footprints, float* rows) {
    int64_t index = thread_index();
    if (index >= count) return;
    Footprint<float> row = load_footprint(rows, index);
    float moments[kMoments] = {row.x, row.y, row.inverse_width, row.shear, row.inverse_height, row.opacity, row.depth};
    if (moments[kAbsgrad] != 0.0f) {
        store_footprint(rows, index, footprint_gradient(load_footprint(footprints, index), moments));
    }
}

template <bool Geometry, int C>
void replay_channels(const Context& context, const Canvas& canvas, const Tiling& tiling, Channels<C> channels, const Arrays& in) {
    launch(context, replay<C, Geometry>, int64_t(tiling.tiles()) * kTileThreads, kTileThreads, canvas, tiling, channels, in);
}

template <bool Geometry>
void replay_all(const Context& context, const Canvas& canvas, const Trace& trace, const Arrays& in) {
    if (canvas.count == 0) return;
    Tiling tiling(canvas, trace);
    clear(context, in.d_features, size_t(canvas.count) * canvas.channels);
    for_each_channel_group(canvas.channels, [&](auto channels) { replay_channels<Geometry>(context, canvas, tiling, channels, in); });
}

}  // namespace

void blend_backward(Context& context, const Canvas& canvas, const Trace& trace, const float* footprints,
                    const float* features, const float* image, const float* alpha, const float* d_image,
                    const float* d_alpha, float* d_footprints, float* d_features) {
    require_aligned_footprints(footprints, d_footprints);
    clear(context, d_footprints, size_t(canvas.count) * kFootprintFloats);
    replay_all<true>(context, canvas, trace, {footprints, d_image, d_features, d_footprints, features, image, alpha, d_alpha});
    launch(context, convert_moments, canvas.count, kBlock, canvas.count, footprints, d_footprints);
}

void lift(Context& context, const Canvas& canvas, const Trace& trace, const float* footprints, const float* values,
          float* sums) {
    require_aligned_footprints(footprints);
    replay_all<false>(context, canvas, trace, {footprints, values, sums});
}

}  // namespace splat
