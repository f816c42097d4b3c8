// What the forward and backward passes share: a tile's pixels, and channels taken a group at a time.
#pragma once

#include "tiling.h"
// The lane type comes before the maths.
#include "../math/blend.h"
#include "../variants.h"

namespace splat {

// The features of the drawn Gaussians, (drawn, C), by rank.
template <int C>
void gather(const Context& context, const Tiling& tiling, Channels<C> channels, const float* features, float* by_rank) {
    parallel_ranges(context, tiling.drawn, 8192, [&](int64_t begin, int64_t end) {
        for (int64_t rank = begin; rank < end; ++rank) channels.read(features, tiling.order[rank], by_rank + rank * C);
    });
}

struct Block {
    Floats x, y;  // pixel centres, from the tile's corner
    Floats transmittance;
};

// The 64 blocks of one tile. State extends Block with what a pass keeps per pixel.
template <class State>
struct Tile {
    State blocks[kBlocks];
    int left, top, width, height, picture_width;

    // Pixels outside the picture start out finished.
    Tile(const Tiling& tiling, const Canvas& canvas, int tile)
        : left(tiling.left(tile)), top(tiling.top(tile)), width(std::min(kTileWidth, canvas.width - left)),
          height(std::min(kTileHeight, canvas.height - top)), picture_width(canvas.width) {
        Floats x = from_lanes([](int lane) { return lane % kBlockWidth + 0.5f; });
        Floats y = from_lanes([](int lane) { return lane / kBlockWidth + 0.5f; });
        for (int b = 0; b < kBlocks; ++b) {
            State& block = blocks[b];
            block.clear();
            block.x = x + float(b % kTileSide * kBlockWidth);
            block.y = y + float(b / kTileSide * kBlockHeight);
            block.transmittance = ((block.x < float(width)) & (block.y < float(height))) ? all<Floats>(1.0f) : Floats{};
        }
    }

    // Calls visit(block, lane, index of the pixel in the picture).
    template <class Visit>
    SPLAT_FN void for_each_pixel(const Visit& visit) {
        for (unsigned y = 0; y < unsigned(height); ++y) {
            State* row = blocks + y / kBlockHeight * kTileSide;
            int64_t start = int64_t(top + y) * picture_width + left;
            unsigned lane = y % kBlockHeight * kBlockWidth, x = 0;
            for (; x + kBlockWidth <= unsigned(width); x += kBlockWidth, ++row) {
                SPLAT_UNROLL
                for (int i = 0; i < kBlockWidth; ++i) visit(*row, lane + i, start + x + i);
            }
            for (; x < unsigned(width); ++x) visit(*row, lane + x % kBlockWidth, start + x);
        }
    }
};

// One lane of a vector in memory, without a round trip of the whole vector through a register.
SPLAT_FN float& lane_of(Floats& vector, int lane) { return reinterpret_cast<float*>(&vector)[lane]; }

}  // namespace splat
