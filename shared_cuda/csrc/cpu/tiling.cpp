// One sort by depth, then a stable bucketing by tile.
#include "tiling.h"

#include <stdexcept>

namespace splat {
namespace {

constexpr int64_t kMaxPairs = int64_t(1) << 28;  // of a Gaussian and a tile: 3 GB of lists
constexpr int kRadixBits = 11;

// A parallel, stable counting sort. visit(item, put) calls put(bucket, value) any number of times, the same in
// both passes.
template <class Visit>
class Buckets {
public:
    int64_t total = 0;

    Buckets(const Context& context, int64_t items, int buckets, int tasks_per_thread, const Visit& visit)
        : context(context), items(items), grain(std::max<int64_t>(2048, divide_up(items, context.threads * tasks_per_thread))),
          buckets(buckets), visit(visit), cursors(std::max<int64_t>(1, divide_up(items, grain)) * buckets) {
        each([](int32_t& cursor, auto) { ++cursor; });
        for (int bucket = 0; bucket < buckets; ++bucket) {
            for (size_t at = bucket; at < cursors.size(); at += buckets) total += std::exchange(cursors[at], int32_t(total));
        }
    }

    const int32_t* starts() const { return cursors.data(); }  // until `fill`

    template <class Value>
    void fill(Value* sorted) {
        each([=](int32_t& cursor, Value value) { sorted[cursor++] = value; });
    }

private:
    template <class Act>
    void each(Act act) {
        parallel_ranges(context, items, grain, [&](int64_t begin, int64_t end) {
            int32_t* own = cursors.data() + begin / grain * buckets;
            for (int64_t item = begin; item < end; ++item) visit(item, [&](int bucket, auto value) { act(own[bucket], value); });
        });
    }

    const Context& context;
    int64_t items, grain;
    int buckets;
    Visit visit;
    std::vector<int32_t> cursors;
};

// Keys hold a depth's bits above an index. Positive floats sort as their bits do.
int digit(uint64_t key, int pass) { return key >> (32 + pass * kRadixBits) & ((1 << kRadixBits) - 1); }

std::pair<uint64_t*, int> sort_by_depth(Context& context, const Footprint<float>* footprints, int count) {
    Buckets lowest(context, count, 1 << kRadixBits, 1, [=](int64_t index, auto put) {
        if (!(footprints[index].reach > 0.0f)) return;
        uint32_t bits;
        std::memcpy(&bits, &footprints[index].depth, sizeof bits);
        uint64_t key = uint64_t(bits) << 32 | index;
        put(digit(key, 0), key);
    });
    int drawn = int(lowest.total);
    uint64_t *keys = context.scratch<uint64_t>(2 * size_t(drawn)), *spare = keys + drawn;
    lowest.fill(keys);
    for (int pass = 1; pass < 3; ++pass) {
        Buckets(context, drawn, 1 << kRadixBits, 1, [=](int64_t i, auto put) { put(digit(keys[i], pass), keys[i]); }).fill(spare);
        std::swap(keys, spare);
    }
    return {keys, drawn};
}

struct Box {
    int16_t left, right, top, bottom;  // in tiles, the ends excluded
};

}  // namespace

Tiling::Tiling(const Canvas& canvas)
    : columns(int(divide_up(canvas.width, kTileWidth))), tiles(columns * int(divide_up(canvas.height, kTileHeight))) {}

Tiling::Tiling(const Canvas& canvas, const Trace& trace) : Tiling(canvas) {
    starts = static_cast<int32_t*>(trace.at(0));
    drawn = starts[tiles + 1];
    lengths = starts + tiles + 2;
    order = lengths + tiles;
    sorted = static_cast<Footprint<float>*>(trace.at(1));
    ranks = static_cast<int32_t*>(trace.at(2));
    masks = static_cast<uint64_t*>(trace.at(3));
}

Tiling::Tiling(Context& context, const Canvas& canvas, const float* rows) : Tiling(canvas) {
    auto footprints = reinterpret_cast<const Footprint<float>*>(rows);
    auto by_depth = sort_by_depth(context, footprints, canvas.count);
    const uint64_t* keys = by_depth.first;
    drawn = by_depth.second;
    starts = context.keep<int32_t>(2 * size_t(tiles) + 2 + drawn);
    lengths = starts + tiles + 2;
    order = lengths + tiles;
    sorted = context.keep<Footprint<float>>(drawn);

    Box* boxes = context.scratch<Box>(drawn);
    int tile_rows = int(divide_up(canvas.height, kTileHeight));
    parallel_ranges(context, drawn, 2048, [&](int64_t begin, int64_t end) {
        for (int64_t rank = begin; rank < end; ++rank) {
            order[rank] = int32_t(keys[rank]);
            sorted[rank] = footprints[int32_t(keys[rank])];
        }
        for (int64_t rank = begin; rank < end; ++rank) {
            Outline<float> outline(sorted[rank]);
            Span<float> x = cells(outline.columns(), kTileWidth, columns), y = cells(outline.rows(), kTileHeight, tile_rows);
            boxes[rank] = {int16_t(x.low), int16_t(x.high), int16_t(y.low), int16_t(y.high)};
        }
    });

    // Near Gaussians cover more tiles, so these tasks are uneven and there are more of them.
    Buckets by_tile(context, drawn, tiles, 4, [=, columns = columns, sorted = sorted](int64_t rank, auto put) {
        Box box = boxes[rank];
        auto put_row = [&](int row, int left, int right) {
            for (int column = left; column < right; ++column) put(row * columns + column, int32_t(rank));
        };
        if (box.right - box.left <= 2 || box.bottom - box.top <= 1) {
            for (int row = box.top; row < box.bottom; ++row) put_row(row, box.left, box.right);
            return;
        }
        Outline<float> outline(sorted[rank]);
        for (int row = box.top; row < box.bottom; ++row) {
            Span<float> pixels = outline.columns_between(row * kTileHeight + 0.5f, (row + 1) * kTileHeight - 0.5f);
            Span<float> x = cells(pixels, kTileWidth, columns);
            put_row(row, int(x.low), int(x.high));
        }
    });
    if (by_tile.total > kMaxPairs) throw std::length_error("the Gaussians are too large to draw: they cover the picture too many times over");
    std::copy_n(by_tile.starts(), tiles, starts);
    starts[tiles] = int32_t(by_tile.total);
    starts[tiles + 1] = drawn;
    ranks = context.keep<int32_t>(by_tile.total);
    masks = context.keep<uint64_t>(by_tile.total);
    by_tile.fill(ranks);
}

}  // namespace splat
