// A balanced k-d tree whose nodes are runs of its points: node i of height h holds the 32 * 2^h points from
// i * 32 * 2^h on. The search sees every fifth height, as a tree with 32 children to a node.
#pragma once

#include "launch.h"
#include "warp.h"

namespace splat {

// An integer that sorts as the float does, and its inverse.
SPLAT_FN uint32_t ordered(float value) {
    uint32_t bits = __float_as_uint(value);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}
SPLAT_FN float unordered(uint32_t key) { return __uint_as_float(key >> 31 ? key & 0x7fffffffu : ~key); }

// In `ordered` coordinates, the low ones inverted, so that zeros are an empty box and atomicMax grows it.
struct alignas(8) Box {
    uint32_t inverted_low[3], high[3];
};

struct alignas(16) TreePoint {
    float at[3];
    int index;
};

struct Tree {
    static constexpr int kLevels = 5;  // enough for 2^30 points

    int count;
    TreePoint* points;
    int nodes[kLevels];  // leaves first
    const Box* boxes[kLevels];

    Tree(Context&, const float* points, int count);
};

}  // namespace splat
