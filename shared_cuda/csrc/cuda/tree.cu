// Builds the tree from the root down. One sort for each height orders the points of every node along that node's
// longest side, which halves it. Unlike a grid or a Morton curve, this does not mind how unevenly points are spread.
#include "tree.h"

#include <algorithm>

#include "sorting.h"

namespace splat {
namespace {

constexpr int kBlock = 256;
constexpr int kWarpBits = 5;

__global__ void __launch_bounds__(kBlock) number_points(int count, uint32_t* order) {
    if (thread_index() < count) order[thread_index()] = uint32_t(thread_index());
}

// A warp's points all lie in one node.
__global__ void __launch_bounds__(kBlock) bound_nodes(int count, const float* points, const uint32_t* order, int height, Box* boxes) {
    int64_t place = thread_index();
    if (place - lane_index() >= count) return;
    const float* point = points + 3 * int64_t(order[place < count ? place : count - 1]);
    Box& box = boxes[place >> (kWarpBits + height)];
    SPLAT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
        uint32_t key = ordered(point[axis]), low = warp_min(key), high = ~warp_min(~key);
        if (lane_index() < 2) atomicMax(lane_index() ? &box.high[axis] : &box.inverted_low[axis], lane_index() ? high : ~low);
    }
}

// A key is the node above `bits` leading bits of the coordinate within its box. Coordinates that these cannot tell
// apart only make the halves overlap a little: boxes come from the points, so the search stays exact.
__global__ void __launch_bounds__(kBlock)
    key_points(int count, const float* points, const uint32_t* order, int height, const Box* boxes, int bits, uint32_t* keys) {
    int64_t place = thread_index(), node = place >> (kWarpBits + height);
    if (place >= count) return;
    Box box = boxes[node];
    int longest = 0;
    uint32_t low = 0, high = 0;
    float length = 0.0f;
    SPLAT_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
        float side = unordered(box.high[axis]) - unordered(~box.inverted_low[axis]);
        if (axis == 0 || side > length) longest = axis, length = side, low = ~box.inverted_low[axis], high = box.high[axis];
    }
    uint32_t offset = ordered(points[3 * int64_t(order[place]) + longest]) - low;
    keys[place] = uint32_t(node << bits) | offset >> max(0, 32 - __clz(int(high - low)) - bits);
}

__global__ void __launch_bounds__(kBlock) gather_points(int count, const float* points, const uint32_t* order, TreePoint* sorted) {
    if (thread_index() >= count) return;
    int64_t index = order[thread_index()];
    sorted[thread_index()] = {{points[3 * index], points[3 * index + 1], points[3 * index + 2]}, int(index)};
}

}  // namespace

Tree::Tree(Context& context, const float* given, int count) : count(count), points(context.scratch<TreePoint>(count)) {
    int root = bits_for(divide_up(count, kWarp));
    size_t most_boxes = size_t(2) << root;
    Box* all_boxes = context.scratch<Box>(most_boxes);
    auto boxes_at = [&](int height) { return all_boxes + (size_t(1) << (root - height)); };
    uint32_t *order = context.scratch<uint32_t>(count), *keys = context.scratch<uint32_t>(count);
    Sorter<uint32_t> sorter(context, count, 32);

    clear(context, all_boxes, most_boxes);
    launch(context, number_points, count, kBlock, count, order);
    for (int height = root; height >= 0; --height) {
        launch(context, bound_nodes, count, kBlock, count, given, order, height, boxes_at(height));
        if (height == 0) break;
        launch(context, key_points, count, kBlock, count, given, order, height, boxes_at(height), 32 - (root - height), keys);
        sorter.sort(keys, order);
    }
    launch(context, gather_points, count, kBlock, count, given, order, points);
    for (int level = 0; level < kLevels; ++level) {
        int height = std::min(root, level * kWarpBits);
        nodes[level] = int(divide_up(count, int64_t(kWarp) << height));
        boxes[level] = boxes_at(height);
    }
}

}  // namespace splat
