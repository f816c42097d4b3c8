// Each tile's list of the Gaussians that reach it, nearest first.
#pragma once

#include "launch.h"

namespace splat {

constexpr int kTileWidth = 16, kTileHeight = 16;

struct Tiling {
    int columns, rows;
    uint32_t* starts = nullptr;   // (tiles + 1): where each list begins, and where the last one ends
    uint32_t* indices = nullptr;  // the lists

    Tiling(Context&, const Canvas&, const float* footprints);
    Tiling(const Canvas&, const Trace&);

    int tiles() const { return columns * rows; }

private:
    explicit Tiling(const Canvas&);
};

}  // namespace splat
