// What the forward and backward passes share: a tile's pixels, and channels taken a group at a time.
#pragma once

#include "walk.h"
// The lane type comes before the maths.
#include "../variants.h"

namespace splat {

// Asks the cache for what the batch that starts at `at` will read, short of `end`. `features` may be null.
template <int C>
SPLAT_FN void prefetch_batch(const Tiling& tiling, Channels<C> channels, const float* features, int at, int end) {
    for (end = std::min(end, at + kBatch); at < end; ++at) {
        int64_t index = tiling.indices[at];
        __builtin_prefetch(tiling.footprints + index * kFootprintFloats);
        if (!features) continue;
        for (int c : {0, C - 1}) __builtin_prefetch(features + index * channels.stride + channels.first + c);
    }
}

constexpr Channels<1> kOneChannel = {0, 1, 1};

// Where a tile lies in the picture.
class Tile {
public:
    const int index, blocks;

    Tile(const Tiling& tiling, const Canvas& canvas, int index)
        : index(index), blocks(std::min<int>(kBlocks, divide_up(canvas.height - tiling.top(index), kBlockHeight))),
          width(canvas.width - tiling.left(index)), height(canvas.height - tiling.top(index)), stride(canvas.width),
          corner(tiling.top(index) * stride + tiling.left(index)) {}

    // Pixels outside the picture start out finished.
    SPLAT_FN Floats first_transmittance(int block) const {
        return is_whole(block) ? all<Floats>(kClear)
                               : from_lanes([&](int lane) { return holds(block, lane) * kClear; });
    }

    // Zero outside the picture.
    template <int C>
    SPLAT_FN std::array<Floats, C> read(Channels<C> channels, const float* picture, int block) const {
        if (is_whole(block) && channels.stride == C) return read_columns<C>(rows<C>(picture, block));
        float padded[kLanes * C] = {};
        for (int lane = 0; lane < kLanes; ++lane) {
            if (holds(block, lane)) channels.read(picture, pixel(block, lane), padded + lane * C);
        }
        return read_columns<C>(rows_at<C>(padded));
    }

    template <int C>
    SPLAT_FN void write(Channels<C> channels, float* picture, int block, const Floats* values) const {
        if (is_whole(block) && channels.stride == C) return write_columns<C>(values, rows<C>(picture, block));
        float padded[kLanes * C];
        write_columns<C>(values, rows_at<C>(padded));
        for (int lane = 0; lane < kLanes; ++lane) {
            if (holds(block, lane)) channels.write(picture, pixel(block, lane), padded + lane * C);
        }
    }

private:
    SPLAT_FN bool holds(int block, int lane) const {
        return lane % kTileWidth < width && block * kBlockHeight + lane / kTileWidth < height;
    }
    SPLAT_FN bool is_whole(int block) const { return holds(block, kLanes - 1); }
    SPLAT_FN int64_t pixel(int block, int lane) const {
        return corner + (block * kBlockHeight + lane / kTileWidth) * stride + lane % kTileWidth;
    }

    template <int C, class Float>
    SPLAT_FN auto rows(Float* picture, int block) const {
        return [=](int lane) { return picture + pixel(block, lane) * C; };
    }

    const int width, height;  // of what is left of the picture
    const int64_t stride, corner;
};

// Neighbours share Gaussians and cache lines, so a task takes several if there are enough.
template <class Visit>
void for_each_tile(const Context& context, const Tiling& tiling, const Canvas& canvas, const Visit& visit) {
    int grain = std::clamp(tiling.tiles / (24 * context.threads), 1, 8);
    parallel_ranges(context, tiling.tiles, grain, [&](int begin, int end) {
        for (int index = begin; index < end; ++index) visit(Tile(tiling, canvas, index));
    });
}

}  // namespace splat
