// The Gaussians are dealt to the tiles in the order in which they lie in memory. Each tile's list is then sorted by
// depth, in the cache of the core that is about to draw it.
#include "tiling.h"

#include <memory>

namespace splat {
namespace {

constexpr int64_t kMaxPairs = int64_t(1) << 27;  // of a Gaussian and a tile
constexpr int kMaxDigitBits = 11;

struct Box {
    uint64_t key;
    int16_t left, right, top, bottom;  // in tiles, the ends excluded
};

// Writes the boxes of those of the Gaussians [begin, end) that meet a tile, and returns their end.
Box* find_boxes(const float* footprints, int64_t begin, int64_t end, int across, int down, Box* boxes) {
    for_each_group(begin, end, [&](Group group) {
        Footprint<Floats> f = group.footprint(footprints);
        if (!any_above(f.reach, 0.0f)) return;
        Outline<Floats> outline(f);
        Span<Floats> x = cells(outline.columns(), kTileWidth, across), y = cells(outline.rows(), kTileHeight, down);
        Ints left = truncate(x.low), right = truncate(x.high), top = truncate(y.low), bottom = truncate(y.high);
        Ints kept = (f.reach > 0.0f) & (left < right) & (top < bottom);
        // A little-endian Box, in four words.
        Floats words[] = {Floats(lane_numbers() + int(group.first)), f.depth, Floats(left | right << 16),
                          Floats(top | bottom << 16)};
        Box found[kLanes];
        write_columns<4>(words, rows_at<4>(reinterpret_cast<float*>(found)));
        for (int lane = 0; lane < group.size; ++lane) *boxes = found[lane], boxes -= kept[lane];
    });
    return boxes;
}

// How many boxes cover each cell of a grid of zeros, which has a row and a column more than there are tiles.
void count_boxes(const Box* boxes, const Box* end, int stride, int down, int32_t* grid) {
    for (const Box* box = boxes; box != end; ++box) {
        int32_t *top = grid + box->top * stride, *bottom = grid + box->bottom * stride;
        int left = box->left, right = box->right;
        ++top[left], --top[right], --bottom[left], ++bottom[right];
    }
    for (int row = 0; row < down; ++row, grid += stride) {
        for (int x = 0, total = 0; x < stride; ++x) total += grid[x], grid[x] = total + (row ? grid[x - stride] : 0);
    }
}

void deal_boxes(const Box* boxes, const Box* end, int stride, int32_t* cursors, uint64_t* keys) {
    for (; boxes != end; ++boxes) {
        Box box = *boxes;
        int width = box.right - box.left, at = box.top * stride + box.left, x = 0;
        // One loop, as each would end unforeseen.
        for (int count = width * (box.bottom - box.top); count--;) {
            keys[cursors[at + x]++] = box.key;
            int wraps = -(++x == width);
            at += stride & wraps, x &= ~wraps;
        }
    }
}

}  // namespace

Tiling::Tiling(const Canvas& canvas, const float* footprints)
    : across(int(divide_up(canvas.width, kTileWidth))), tiles(across * int(divide_up(canvas.height, kTileHeight))),
      footprints(footprints) {}

Tiling::Tiling(const Canvas& canvas, const float* footprints, const Trace& trace) : Tiling(canvas, footprints) {
    starts = static_cast<int32_t*>(trace.at(0));
    lengths = starts + tiles + 1;
    indices = lengths + tiles;
    all_runs = reinterpret_cast<Runs*>(indices + starts[tiles]);
}

Tiling::Tiling(Context& context, const Canvas& canvas, const float* rows) : Tiling(canvas, rows) {
    int down = tiles / across, stride = across + 1, cells = stride * (down + 1) + 32;  // Tasks share no cache line.
    int64_t grain = 1024 * std::max<int64_t>(1, divide_up(canvas.count, 1024 * 6 * context.threads));
    int64_t tasks = divide_up(canvas.count, grain);
    Box* boxes = context.scratch<Box>(canvas.count);
    std::vector<Box*> ends(tasks);
    std::vector<int32_t> grids(tasks * cells), firsts(tiles + 1);
    parallel_ranges(context, canvas.count, grain, [&](int64_t begin, int64_t end) {
        Box* last = ends[begin / grain] = find_boxes(rows, begin, end, across, down, boxes + begin);
        count_boxes(boxes + begin, last, stride, down, &grids[begin / grain * cells]);
    });

    int64_t total = 0;
    for (int tile = 0; tile < tiles; ++tile) {
        for (size_t at = tile + tile / across; at < grids.size(); at += cells)
            total += std::exchange(grids[at], int32_t(total));
        firsts[tile + 1] = int32_t(total);
    }
    if (total > kMaxPairs) throw TooLarge();
    // One buffer holds the starts, the lengths, the indices and the runs.
    size_t batches = canvas.traced ? total / kBatch + tiles : 0;
    size_t words = 2 * size_t(tiles) + 1 + total + batches * kColumns * sizeof(Runs) / 4;
    starts = context.keep<int32_t>(words);
    std::copy(firsts.begin(), firsts.end(), starts);
    *this = Tiling(canvas, rows, {starts});
    keys = context.scratch<uint64_t>(total);
    parallel_for(context, tasks, [&](int64_t task) {
        deal_boxes(boxes + task * grain, ends[task], stride, &grids[task * cells], keys);
    });
}

// A radix sort on the bits in which this tile's depths differ. Positive floats sort as their bits do.
void Tiling::sort(int tile) const {
    int count = starts[tile + 1] - starts[tile];
    if (count == 0) return;
    std::unique_ptr<uint64_t[]> spare(new uint64_t[count]);
    std::unique_ptr<int32_t[]> ranks(new int32_t[count]);  // among the keys of the same digit
    uint64_t *from = keys + starts[tile], *to = spare.get();
    uint32_t nearest = ~0u, farthest = 0;
    for (int i = 0; i < count; ++i)
        nearest = std::min(nearest, uint32_t(from[i] >> 32)), farthest = std::max(farthest, uint32_t(from[i] >> 32));
    int bits = bits_for(int64_t(farthest - nearest) + 1);
    int passes = divide_up(bits, std::min(kMaxDigitBits, bits_for(count) + 1));
    for (int pass = 0; pass < passes; ++pass, std::swap(from, to)) {
        int width = divide_up(bits, passes), shift = 32 + pass * width;
        auto digit = [=](uint64_t key) { return (key - (uint64_t(nearest) << 32)) >> shift & ((1 << width) - 1); };
        int32_t firsts[1 << kMaxDigitBits];
        std::fill_n(firsts, 1 << width, 0);
        for (int i = 0; i < count; ++i) ranks[i] = firsts[digit(from[i])]++;
        for (int i = 0, total = 0; i < 1 << width; ++i) total += std::exchange(firsts[i], total);
        for (int i = 0; i < count; ++i) to[firsts[digit(from[i])] + ranks[i]] = from[i];
    }
    std::transform(from, from + count, indices + starts[tile], [](uint64_t key) { return int32_t(key); });
}

}  // namespace splat
