// One sort by depth, then a stable bucketing by tile.
#include "tiling.h"

#include <numeric>
#include <stdexcept>

namespace splat {
namespace {

constexpr int64_t kMaxPairs = int64_t(1) << 28;  // of a Gaussian and a tile: 1.6 GB of lists
constexpr int kRadixBits = 11;

// A parallel, stable counting sort. visit(item, put) calls put(first, end, value) to put a value in those buckets,
// any number of times and the same in both passes. With `Single`, `end` is always `first + 1`.
template <bool Single, class Visit>
class Buckets {
public:
    int64_t total = 0;

    Buckets(const Context& context, int64_t items, int buckets, int tasks_per_thread, const Visit& visit)
        : context(context),
          items(items),
          grain(std::max<int64_t>(2048, divide_up(items, context.threads * tasks_per_thread))),
          stride(buckets + kGap),
          visit(visit),
          cursors(std::max<int64_t>(1, divide_up(items, grain)) * stride) {
        each([](int32_t* counts, int first, int end, auto) {
            ++counts[first];
            if constexpr (!Single) --counts[end];
        });
        for (size_t at = 0; !Single && at < cursors.size(); at += stride)
            std::partial_sum(&cursors[at], &cursors[at + buckets], &cursors[at]);
        for (int bucket = 0; bucket < buckets; ++bucket) {
            for (size_t at = bucket; at < cursors.size(); at += stride)
                total += std::exchange(cursors[at], int32_t(total));
        }
    }

    const int32_t* starts() const { return cursors.data(); }  // until `fill`

    template <class Value>
    void fill(Value* sorted) {
        each([=](int32_t* own, int first, int end, Value value) {
            if constexpr (Single) sorted[own[first]++] = value;
            else
                for (int32_t *cursor = own + first, *last = own + end; cursor != last; ++cursor)
                    sorted[(*cursor)++] = value;
        });
    }

private:
    static constexpr int kGap = 16;  // a cache line between the tasks' cursors

    template <class Act>
    void each(Act act) {
        parallel_ranges(context, items, grain, [&](int64_t begin, int64_t end) {
            auto put = [act, own = cursors.data() + begin / grain * stride](int first, int end, auto value) {
                act(own, first, end, value);
            };
            const Visit local = visit;  // which no store can alias
            for (int64_t item = begin; item < end; ++item) local(item, put);
        });
    }

    const Context& context;
    int64_t items, grain;
    int stride;
    Visit visit;
    std::vector<int32_t> cursors;
};

template <bool Single, class Visit>
Buckets<Single, Visit> count_buckets(const Context& context, int64_t items, int buckets, int tasks_per_thread,
                                     const Visit& visit) {
    return {context, items, buckets, tasks_per_thread, visit};
}

// Keys hold a depth's bits above an index. Positive floats sort as their bits do.
int digit(uint64_t key, int pass) { return key >> (32 + pass * kRadixBits) & ((1 << kRadixBits) - 1); }

std::pair<uint64_t*, int> sort_by_depth(Context& context, const Footprint<float>* footprints, int count) {
    auto lowest = count_buckets<true>(context, count, 1 << kRadixBits, 1, [=](int64_t index, auto put) {
        if (!(footprints[index].reach > 0.0f)) return;
        uint32_t bits;
        std::memcpy(&bits, &footprints[index].depth, sizeof bits);
        uint64_t key = uint64_t(bits) << 32 | index;
        put(digit(key, 0), 0, key);
    });
    int drawn = int(lowest.total);
    uint64_t *keys = context.scratch<uint64_t>(2 * size_t(drawn)), *spare = keys + drawn;
    lowest.fill(keys);
    for (int pass = 1; pass < 3; ++pass) {
        count_buckets<true>(context, drawn, 1 << kRadixBits, 1, [=](int64_t i, auto put) {
            put(digit(keys[i], pass), 0, keys[i]);
        }).fill(spare);
        std::swap(keys, spare);
    }
    return {keys, drawn};
}

struct Box {
    int16_t left, right, top, bottom;  // in tiles, the ends excluded
};

}  // namespace

Tiling::Tiling(const Canvas& canvas, const float* footprints)
    : columns(int(divide_up(canvas.width, kTileWidth))), tiles(columns * int(divide_up(canvas.height, kTileHeight))),
      footprints(footprints) {}

Tiling::Tiling(const Canvas& canvas, const float* footprints, const Trace& trace) : Tiling(canvas, footprints) {
    starts = static_cast<int32_t*>(trace.at(0));
    lengths = starts + tiles + 1;
    indices = lengths + tiles;
    runs = reinterpret_cast<Run*>(indices + starts[tiles]);
}

Tiling::Tiling(Context& context, const Canvas& canvas, const float* rows) : Tiling(canvas, rows) {
    auto each = reinterpret_cast<const Footprint<float>*>(rows);
    auto by_depth = sort_by_depth(context, each, canvas.count);
    const uint64_t* keys = by_depth.first;
    int drawn = by_depth.second;

    Box* boxes = context.scratch<Box>(drawn + kLanes);
    int tile_rows = int(divide_up(canvas.height, kTileHeight));
    parallel_ranges(context, drawn, 2048, [&](int64_t begin, int64_t end) {
        for (int64_t rank = begin; rank < end; rank += kLanes) {
            int32_t some[kLanes];
            for (int lane = 0; lane < kLanes; ++lane) {
                some[lane] = int32_t(keys[std::min(rank + lane, end - 1)]);
                __builtin_prefetch(each + int32_t(keys[std::min(rank + lane + 32, end - 1)]));
            }
            Outline<Floats> outline(gather(some));
            Span<Floats> x = cells(outline.columns(), kTileWidth, columns),
                         y = cells(outline.rows(), kTileHeight, tile_rows);
            // Two 16-bit numbers to a lane, as a little-endian Box holds them.
            Floats pairs[] = {Floats(truncate(x.low) | truncate(x.high) << 16),
                              Floats(truncate(y.low) | truncate(y.high) << 16)};
            write_columns<2>(pairs, rows_at<2>(reinterpret_cast<float*>(boxes + rank)));
        }
    });

    // Near Gaussians cover more tiles, so these tasks are uneven and there are more of them.
    auto by_tile = count_buckets<false>(context, drawn, tiles, 4, [=, columns = columns](int64_t rank, auto put) {
        Box box = boxes[rank];
        int32_t index = int32_t(keys[rank]);
        auto put_row = [&](int row, int left, int right) {
            put(row * columns + left, row * columns + std::max(left, right), index);
        };
        // The outline is worth a look only where it may spare many tiles.
        if ((box.right - box.left) * (box.bottom - box.top - 1) < 16) {
            for (int row = box.top; row < box.bottom; ++row) put_row(row, box.left, box.right);
            return;
        }
        Outline<float> outline(each[index]);
        for (int row = box.top; row < box.bottom; ++row) {
            Span<float> pixels = outline.columns_between(row * kTileHeight + 0.5f, (row + 1) * kTileHeight - 0.5f);
            Span<float> x = cells(pixels, kTileWidth, columns);
            put_row(row, int(x.low), int(x.high));
        }
    });
    if (by_tile.total > kMaxPairs)
        throw std::length_error("the Gaussians are too large to draw: they cover the picture too many times over");
    // One buffer holds the starts, the lengths, the indices and the runs.
    starts = context.keep<int32_t>(2 * size_t(tiles) + 1 + by_tile.total + divide_up(by_tile.total, 2));
    std::copy_n(by_tile.starts(), tiles, starts);
    starts[tiles] = int32_t(by_tile.total);
    *this = Tiling(canvas, rows, {starts});
    by_tile.fill(indices);
}

}  // namespace splat
