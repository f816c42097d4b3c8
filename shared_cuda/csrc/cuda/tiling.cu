// One sort of the Gaussians by depth, then a stable sort of (tile, Gaussian) pairs by the tile's bits alone.
// The host must learn the number of pairs to allocate them. That is a frame's only wait, and the device sorts
// by depth meanwhile.
//
// Two kernels work out a Gaussian's tiles, one to count and one to write them, and they must agree to the last bit.
// So this file is compiled without fused multiply-adds, which the compiler would place differently in each.
#include "tiling.h"

#include <memory>

#include "access.h"
#include "sorting.h"
#include "warp.h"

namespace splat {
namespace {

constexpr int kBlock = 256;
constexpr uint32_t kNotDrawn = 0xffffffffu;  // as a depth's bits
using Total = unsigned long long;
constexpr Total kMaxPairs = Total(1) << 30;  // 12 GB while they are sorted

struct Range {
    int first, size;
};

SPLAT_FN Range range_of(Span<float> pixels, int size, int count) {
    Span<float> span = cells(pixels, size, count);
    return {int(span.low), max(0, int(span.high) - int(span.low))};
}

SPLAT_FN Range rows_of(const Outline<float>& outline, const Tiling& tiling) {
    return range_of(outline.rows(), kTileHeight, tiling.rows);
}

SPLAT_FN Range columns_of(const Outline<float>& outline, int row, const Tiling& tiling) {
    Span<float> pixels = outline.columns_between(row * kTileHeight + 0.49f, (row + 1) * kTileHeight - 0.49f);
    return range_of(pixels, kTileWidth, tiling.columns);
}

struct DepthOrder {
    int count;
    uint32_t *depths, *indices;  // by rank, once sorted. Positive floats sort as their bits do.
    uint32_t* sizes;             // by index: how many tiles
    uint32_t* offsets;           // by warp of ranks: where its pairs begin
};

__global__ void __launch_bounds__(kBlock) count_tiles(Tiling tiling, const float* footprints, DepthOrder order, Total* total) {
    using PerWarp = uint32_t[kBlock / kWarp];
    SPLAT_SHARED(PerWarp, sums);
    int64_t index = thread_index();
    uint32_t size = 0;
    if (index < order.count) {
        Footprint<float> footprint = load_footprint(footprints, index);
        if (footprint.reach > 0.0f) {
            Outline<float> outline(footprint);
            Range rows = rows_of(outline, tiling);
            for (int row = rows.first; row < rows.first + rows.size; ++row) size += columns_of(outline, row, tiling).size;
        }
        order.depths[index] = size ? min(__float_as_uint(footprint.depth), kNotDrawn - 1) : kNotDrawn;
        order.indices[index] = uint32_t(index);
        order.sizes[index] = size;
    }
    size = warp_sum(size);
    if (lane_index() == 0) sums[warp_index()] = size;
    __syncthreads();
    if (threadIdx.x != 0) return;
    Total block = 0;
    for (uint32_t sum : sums) block += sum;
    if (block) atomicAdd(total, block);
}

SPLAT_FN bool is_drawn(const DepthOrder& order, int64_t rank) { return rank < order.count && order.depths[rank] != kNotDrawn; }

__global__ void __launch_bounds__(kBlock) count_warps(DepthOrder order) {
    int64_t rank = thread_index();
    uint32_t sum = warp_sum(is_drawn(order, rank) ? order.sizes[order.indices[rank]] : 0);
    if (lane_index() == 0 && rank < order.count) order.offsets[rank / kWarp] = sum;
}

// A warp deals out the rows of tiles of its 32 Gaussians, and then the tiles of those rows. The lanes stay busy
// and their writes consecutive, however much the Gaussians' sizes differ.
template <class Key>
__global__ void __launch_bounds__(kBlock) write_pairs(Tiling tiling, const float* footprints, DepthOrder order, Key* tiles) {
    int64_t rank = thread_index();
    bool drawn = is_drawn(order, rank);
    if (!__any_sync(kAllLanes, drawn)) return;
    uint32_t index = drawn ? order.indices[rank] : 0, written = order.offsets[rank / kWarp];
    Footprint<float> f = drawn ? load_footprint(footprints, index) : Footprint<float>{};
    Range rows = drawn ? rows_of(Outline<float>(f), tiling) : Range{};
    deal_out(rows.size, [&](Item strip) {
        auto owners = [&](auto value) { return from_lane(value, strip.owner); };
        Footprint<float> theirs = {owners(f.x), owners(f.y), owners(f.inverse_width), owners(f.shear),
                                   owners(f.inverse_height), 0.0f, 0.0f, owners(f.reach)};
        int row = owners(rows.first) + strip.nth;
        uint32_t their_index = owners(index);
        Range columns = strip.exists ? columns_of(Outline<float>(theirs), row, tiling) : Range{};
        int pairs = deal_out(columns.size, [&](Item pair) {
            int tile = from_lane(row * tiling.columns + columns.first, pair.owner) + pair.nth;
            uint32_t gaussian = from_lane(their_index, pair.owner);
            if (!pair.exists) return;
            tiles[written + pair.place] = Key(tile);
            tiling.indices[written + pair.place] = gaussian;
        });
        written += pairs;
    });
}

template <class Key>
__global__ void __launch_bounds__(kBlock) find_starts(Tiling tiling, const Key* tiles, uint32_t pairs) {
    int64_t tile = thread_index();
    if (tile > tiling.columns * tiling.rows) return;
    uint32_t low = 0, high = pairs;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (tiles[middle] < tile) low = middle + 1;
        else high = middle;
    }
    tiling.starts[tile] = low;
}

// Brings one number to the host, and waits only for the work that was queued before it.
class Readback {
public:
    Readback(const Context& context, const Total* number) : landing(pinned()) {
        cudaEvent_t created;
        check(cudaEventCreateWithFlags(&created, cudaEventDisableTiming));
        event.reset(created);
        check(cudaMemcpyAsync(landing, number, sizeof(Total), cudaMemcpyDeviceToHost, stream_of(context)));
        check(cudaEventRecord(created, stream_of(context)));
    }

    Total wait() const {
        check(cudaEventSynchronize(event.get()));
        return *landing;
    }

private:
    static Total* pinned() {
        thread_local std::unique_ptr<void, cudaError_t (*)(void*)> memory(nullptr, cudaFreeHost);
        if (!memory) {
            void* allocated;
            check(cudaHostAlloc(&allocated, sizeof(Total), cudaHostAllocPortable));
            memory.reset(allocated);
        }
        return static_cast<Total*>(memory.get());
    }

    Total* landing;
    std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)> event{nullptr, cudaEventDestroy};
};

// Fills `order`, and returns the number of pairs.
Total sort_by_depth(Context& context, const Tiling& tiling, const float* footprints, DepthOrder& order) {
    int count = order.count, warps = int(divide_up(count, kWarp));
    if (count == 0) return 0;
    for (uint32_t** array : {&order.depths, &order.indices, &order.sizes}) *array = context.scratch<uint32_t>(count);
    order.offsets = context.scratch<uint32_t>(warps);
    Total* total = context.scratch<Total>(1);
    clear(context, total, 1);
    launch(context, count_tiles, count, kBlock, tiling, footprints, order, total);
    Readback pairs(context, total);
    Sorter<uint32_t>(context, count, 32).sort(order.depths, order.indices);
    launch(context, count_warps, count, kBlock, order);
    exclusive_sum(context, order.offsets, warps);
    return pairs.wait();
}

template <class Key>
void sort_by_tile(Context& context, const Tiling& tiling, const float* footprints, const DepthOrder& order, int pairs) {
    Key* tiles = context.scratch<Key>(pairs);
    launch(context, write_pairs<Key>, order.count, kBlock, tiling, footprints, order, tiles);
    Sorter<Key>(context, pairs, bits_for(tiling.tiles())).sort(tiles, tiling.indices);
    launch(context, find_starts<Key>, tiling.tiles() + 1, kBlock, tiling, tiles, pairs);
}

}  // namespace

Tiling::Tiling(const Canvas& canvas)
    : columns(int(divide_up(canvas.width, kTileWidth))), rows(int(divide_up(canvas.height, kTileHeight))) {}

Tiling::Tiling(const Canvas& canvas, const Trace& trace) : Tiling(canvas) {
    starts = static_cast<uint32_t*>(trace.at(0));
    indices = static_cast<uint32_t*>(trace.at(1));
}

Tiling::Tiling(Context& context, const Canvas& canvas, const float* footprints) : Tiling(canvas) {
    starts = context.keep<uint32_t>(tiles() + 1);
    DepthOrder order = {canvas.count};
    Total pairs = sort_by_depth(context, *this, footprints, order);
    if (pairs > kMaxPairs) throw TooLarge();
    indices = context.keep<uint32_t>(pairs);
    if (pairs == 0) clear(context, starts, tiles() + 1);
    else if (tiles() <= 1 << 16) sort_by_tile<uint16_t>(context, *this, footprints, order, int(pairs));
    else sort_by_tile<uint32_t>(context, *this, footprints, order, int(pairs));
}

}  // namespace splat
