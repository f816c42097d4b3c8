// A block is one vector of pixels, and a tile is a column of 64 blocks. An outline is convex, so the blocks of a
// tile that a Gaussian touches are one run.
#pragma once

#include "group.h"
#include "threads.h"

namespace splat {

constexpr int kTileWidth = std::min(kLanes, 8), kBlockHeight = kLanes / kTileWidth;
constexpr int kBlocks = 64, kTileHeight = kBlocks * kBlockHeight;

struct Run {
    uint8_t first, end;  // blocks
};

// Each tile's list of the Gaussians that may touch it, nearest first.
struct Tiling {
    int columns, tiles;
    const float* footprints;
    int32_t* starts;   // (tiles + 1): where each list begins in `indices`
    int32_t* indices;
    // The first pass shortens each list to the Gaussians that met an unfinished block, and notes their runs.
    int32_t* lengths;
    Run* runs;

    Tiling(Context&, const Canvas&, const float* footprints);
    Tiling(const Canvas&, const float* footprints, const Trace&);

    int left(int tile) const { return tile % columns * kTileWidth; }
    int top(int tile) const { return tile / columns * kTileHeight; }

    // Of kLanes Gaussians.
    SPLAT_FN Footprint<Floats> gather(const int32_t* some) const {
        return footprint_of(read_columns<kFootprintFloats>(
            [&](int lane) { return footprints + int64_t(some[lane]) * kFootprintFloats; }));
    }

private:
    Tiling(const Canvas&, const float* footprints);
};

}  // namespace splat
