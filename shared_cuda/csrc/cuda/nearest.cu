// Exact nearest neighbours, a query to a warp. The lanes measure a node's 32 children or a leaf's 32 points at once,
// and lane i holds the i-th nearest point so far. Nothing diverges, and there is no stack or heap in memory.
#include "tree.h"

namespace splat {
namespace {

constexpr int kBlock = 128;
// Squared distances are compared as their bits, which all lie below this, infinity's too.
constexpr uint32_t kNever = 0xffffffffu;

// Boxes and points are measured by the same rounded steps, so no point seems nearer than its box.
SPLAT_FN uint32_t squared_length(const float* v) {
    return __float_as_uint(fmaf(v[0], v[0], fmaf(v[1], v[1], v[2] * v[2]))) & 0x7fffffffu;
}

struct Search {
    float query[3];
    int k;
    uint32_t best = kNever, worst = kNever;  // this lane's distance, and that of lane k - 1
    int best_index = 0;

    SPLAT_FN void scan_leaf(const Tree& tree, int leaf) {
        int lane = lane_index(), place = leaf * kWarp + lane, index = 0;
        uint32_t distance = kNever;
        if (place < tree.count) {
            TreePoint point = tree.points[place];
            float offset[3] = {point.at[0] - query[0], point.at[1] - query[1], point.at[2] - query[2]};
            distance = squared_length(offset);
            index = point.index;
        }
        while (uint32_t nearer = __ballot_sync(kAllLanes, distance < worst)) {
            int source = __ffs(int(nearer)) - 1;
            uint32_t found = from_lane(distance, source), before = __shfl_up_sync(kAllLanes, best, 1);
            int found_index = from_lane(index, source), before_index = __shfl_up_sync(kAllLanes, best_index, 1);
            if (lane > 0 && before > found) best = before, best_index = before_index;
            else if (best > found) best = found, best_index = found_index;
            worst = from_lane(best, k - 1);
            if (lane == source) distance = kNever;
        }
    }

    // Visits the children of `parent`, nearest first, while one could hold a nearer point.
    template <int Level>
    SPLAT_FN void descend(const Tree& tree, int parent) {
        int lane = lane_index(), node = parent * kWarp + lane;
        uint32_t distance = kNever;
        if (node < tree.nodes[Level]) {
            Box box = tree.boxes[Level][node];
            float gap[3];
            SPLAT_UNROLL
            for (int axis = 0; axis < 3; ++axis) {
                float below = unordered(~box.inverted_low[axis]) - query[axis], above = query[axis] - unordered(box.high[axis]);
                gap[axis] = maximum(maximum(below, above), 0.0f);
            }
            distance = squared_length(gap);
        }
        while (__any_sync(kAllLanes, distance < worst)) {
            int child = warp_min(distance < worst ? distance / kWarp * kWarp + lane : kNever) % kWarp;
            if (lane == child) distance = kNever;
            if constexpr (Level == 0) scan_leaf(tree, parent * kWarp + child);
            else descend<Level - 1>(tree, parent * kWarp + child);
        }
    }
};

__global__ void __launch_bounds__(kBlock)
    search_tree(Tree tree, int count, const float* queries, int k, float* distances, int64_t* indices) {
    int64_t query = thread_index() / kWarp;
    if (query >= count) return;
    Search search = {{queries[3 * query], queries[3 * query + 1], queries[3 * query + 2]}, k};
    search.descend<Tree::kLevels - 1>(tree, 0);
    if (lane_index() >= k) return;
    distances[query * k + lane_index()] = root(__uint_as_float(search.best));
    indices[query * k + lane_index()] = search.best_index;
}

}  // namespace

void nearest(Context& context, int count, const float* points, int query_count, const float* queries, int k,
             float* distances, int64_t* indices) {
    if (k < 1 || k > kWarp || k > count) throw std::invalid_argument("k must be 1 to 32, and at most the number of points");
    if (query_count == 0) return;
    Tree tree(context, points, count);
    launch(context, search_tree, int64_t(query_count) * kWarp, kBlock, tree, query_count, queries, k, distances, indices);
}

}  // namespace splat
