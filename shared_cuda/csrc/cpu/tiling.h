// A tile is 8x8 blocks, and a block is one vector of pixels, so the blocks of a tile that a Gaussian
// touches fit one 64-bit mask.
#pragma once

#include "threads.h"
// The lane type comes before the maths.
#include "../math/footprint.h"

namespace splat {

constexpr int kBlockWidth = kLanes == 4 ? 2 : 4, kBlockHeight = kLanes / kBlockWidth;
constexpr int kTileSide = 8, kBlocks = kTileSide * kTileSide;
constexpr int kTileWidth = kTileSide * kBlockWidth, kTileHeight = kTileSide * kBlockHeight;

// The Gaussians that are drawn, and each tile's list of them. A rank is a place in order of depth.
struct Tiling {
    int columns, tiles, drawn;
    int32_t* starts;             // (tiles + 2): where each tile's list begins, its end, and `drawn`
    int32_t* order;              // rank to index
    Footprint<float>* sorted;    // by rank
    int32_t* ranks;              // the lists, each ascending
    // The first pass shortens each list to the Gaussians that met an unfinished block, and notes the blocks.
    int32_t* lengths;
    uint64_t* masks;

    Tiling(Context&, const Canvas&, const float* footprints);
    Tiling(const Canvas&, const Trace&);

    int left(int tile) const { return tile % columns * kTileWidth; }
    int top(int tile) const { return tile / columns * kTileHeight; }

private:
    explicit Tiling(const Canvas&);
};

}  // namespace splat
