// What the forward and backward passes share: a tile's pixels, and channels taken a group at a time.
#pragma once

#include "prefetch_queue.h"
#include "walk.h"
// The lane type comes before the maths.
#include "../variants.h"

namespace splat {

constexpr Channels<1> kOneChannel = {0, 1, 1};

struct Block {
    int column, row;
};

// Where a tile lies in the picture.
class Tile {
public:
    const int index, columns, blocks;  // those that hold pixels

    Tile(const Tiling& tiling, const Canvas& canvas, int index)
        : index(index), columns(std::min<int>(kColumns, divide_up(canvas.width - tiling.left(index), kColumnWidth))),
          blocks(std::min<int>(kBlocks, divide_up(canvas.height - tiling.top(index), kBlockHeight))),
          width(canvas.width - tiling.left(index)), height(canvas.height - tiling.top(index)), stride(canvas.width),
          corner(tiling.top(index) * stride + tiling.left(index)) {}

    // In the order of the picture.
    template <class Visit>
    SPLAT_FN void for_each_block(const Visit& visit) const {
        for (int row = 0; row < blocks; ++row) {
            for (int column = 0; column < columns; ++column) visit(Block{column, row});
        }
    }

    // Pixels outside the picture start out finished.
    SPLAT_FN Floats first_transmittance(Block block) const {
        return is_whole(block) ? all<Floats>(kClear)
                               : from_lanes([&](int lane) { return holds(block, lane) * kClear; });
    }

    // Zero outside the picture.
    template <int C>
    SPLAT_FN std::array<Floats, C> read(Channels<C> channels, const float* picture, Block block) const {
        if (is_whole(block) && channels.stride == C) return read_columns<C>(rows<C>(picture, block));
        return read_by_pixel(channels, picture, block);
    }

    template <int C>
    SPLAT_FN void write(Channels<C> channels, float* picture, Block block, const Floats* values) const {
        if (is_whole(block) && channels.stride == C) return write_columns<C>(values, rows<C>(picture, block));
        float padded[kLanes * C];
        write_columns<C>(values, rows_at<C>(padded));
        write_by_pixel(channels, picture, block, padded);
    }

    // The processor does not foresee a walk down a picture.
    void expect(const float* picture, int channels, PrefetchQueue& prefetches) const {
        if (channels > kMaxChannels) return;  // A pass needs only some of their lines.
        for (int row = std::min(height, kTileHeight); row--;)
            prefetches.add(picture + (corner + row * stride) * channels, std::min(width, kTileWidth) * channels);
    }

private:
    SPLAT_FN bool holds(Block block, int lane) const {
        return block.column * kColumnWidth + lane % kColumnWidth < width &&
               block.row * kBlockHeight + lane / kColumnWidth < height;
    }
    SPLAT_FN bool is_whole(Block block) const { return holds(block, kLanes - 1); }
    SPLAT_FN int64_t pixel(Block block, int lane) const {
        return corner + (block.row * kBlockHeight + lane / kColumnWidth) * stride + block.column * kColumnWidth +
               lane % kColumnWidth;
    }

    template <int C, class Float>
    SPLAT_FN auto rows(Float* picture, Block block) const {
        return [=](int lane) { return picture + pixel(block, lane) * C; };
    }

    template <int C>
    __attribute__((noinline)) auto read_by_pixel(Channels<C> channels, const float* picture, Block block) const {
        float padded[kLanes * C] = {};
        for (int lane = 0; lane < kLanes; ++lane) {
            if (holds(block, lane)) channels.read(picture, pixel(block, lane), padded + lane * C);
        }
        return read_columns<C>(rows_at<C>(padded));
    }

    template <int C>
    __attribute__((noinline)) void write_by_pixel(Channels<C> channels, float* picture, Block block,
                                                  const float* padded) const {
        for (int lane = 0; lane < kLanes; ++lane) {
            if (holds(block, lane)) channels.write(picture, pixel(block, lane), padded + lane * C);
        }
    }

    const int width, height;  // of what is left of the picture
    const int64_t stride, corner;
};

// Of the batch that starts at `at`, short of `end`. `features` may be null.
template <int C>
SPLAT_FN void expect_batch(const Tiling& tiling, Channels<C> channels, const float* features, int at, int end,
                           PrefetchQueue& prefetches) {
    const int32_t* indices = tiling.indices + at;
    const float* footprints = tiling.footprints;
    int count = std::clamp(end - at, 0, kBatch);
    auto features_of = [=](int i) { return features + int64_t(indices[i]) * channels.stride + channels.first; };
    if (features) prefetches.add_each(count, features_of);
    prefetches.add_each(count, [=](int i) { return footprints + int64_t(indices[i]) * kFootprintFloats; });
}

}  // namespace splat
