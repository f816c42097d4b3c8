// A block is one vector of pixels, a column is 64 blocks, and a tile is a few columns side by side. An outline is
// convex, so the blocks of a column that a Gaussian touches are one run.
#pragma once

#include "group.h"
#include "threads.h"

namespace splat {

constexpr int kColumnWidth = std::min(kLanes, 8), kBlockHeight = kLanes / kColumnWidth, kBlocks = 64;
constexpr int kTileWidth = 32, kTileHeight = kBlocks * kBlockHeight, kColumns = kTileWidth / kColumnWidth;
constexpr int kBatch = 128;  // entries of a tile's list that visit its columns together

struct alignas(4) Run {
    uint8_t entry;       // of the batch
    uint8_t first, end;  // blocks
};

// Of one batch in one column, nearest first.
struct Runs {
    int count;
    Run each[kBatch];
};

// Each tile's list of the Gaussians that may touch it.
struct Tiling {
    int across, tiles;
    const float* footprints;
    int32_t* starts;  // (tiles + 1): where each list begins in `indices`
    // The first pass over a tile writes the rest. It ends the list where all pixels are finished.
    int32_t* lengths;
    int32_t* indices;  // nearest first, once sorted

    Tiling(Context&, const Canvas&, const float* footprints);
    Tiling(const Canvas&, const float* footprints, const Trace&);

    void sort(int tile) const;

    int left(int tile) const { return tile % across * kTileWidth; }
    int top(int tile) const { return tile / across * kTileHeight; }

    // For each column, of the batch that starts at `at` in `indices`.
    Runs* runs(int tile, int at) const { return all_runs + (int64_t(at / kBatch) + tile) * kColumns; }

private:
    Tiling(const Canvas&, const float* footprints);

    Runs* all_runs;
    uint64_t* keys = nullptr;  // The lists before they are sorted: a depth's bits above an index.
};

}  // namespace splat
