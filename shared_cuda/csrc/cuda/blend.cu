// The forward pass.
#include "band.h"

namespace splat {
namespace {

template <int C>
__global__ void __launch_bounds__(kTileThreads)
    paint(Canvas canvas, Tiling tiling, Channels<C> channels, const float* footprints, const float* features,
          const float* background, float* image, float* alpha) {
    Band band(canvas, tiling);
    float colours[kPixels][C] = {};
    band.for_each_gaussian(tiling, footprints, features, channels, [&](const Entry<C>& entry) {
        band.absorb_into_pixels(entry, [&](int p, const Sample<float>&, float weight) {
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) colours[p][c] += weight * entry.features[c];
        });
    });
    float behind[C], gain[C];
    channels.read_gain(canvas.gain, gain);
    channels.read(background, 0, behind);
    SPLAT_UNROLL
    for (int p = 0; p < kPixels; ++p) {
        if (!band.inside(p)) continue;
        SPLAT_UNROLL
        for (int c = 0; c < C; ++c) colours[p][c] = colours[p][c] * gain[c] + band.transmittance[p] * behind[c];
        channels.write(image, band.pixel(p), colours[p]);
        alpha[band.pixel(p)] = 1.0f - band.transmittance[p];
    }
}

template <int C, class... Arrays>
void paint_channels(const Context& context, const Canvas& canvas, const Tiling& tiling, Channels<C> channels, Arrays... arrays) {
    launch(context, paint<C>, int64_t(tiling.tiles()) * kTileThreads, kTileThreads, canvas, tiling, channels, arrays...);
}

}  // namespace

void blend(Context& context, const Canvas& canvas, const float* footprints, const float* features,
           const float* background, float* image, float* alpha) {
    require_aligned_footprints(footprints);
    Tiling tiling(context, canvas, footprints);
    for_each_channel_group(canvas.channels, [&](auto channels) {
        paint_channels(context, canvas, tiling, channels, footprints, features, background, image, alpha);
    });
}

}  // namespace splat
