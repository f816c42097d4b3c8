// The backward pass, and lifting, which is its part for the features. Both replay the forward pass's
// lists. A Gaussian's sums over one tile stay in registers and go to a row of their own; the rows are then
// added in the order of the tiles, so the result does not depend on the threads.
#include "tile.h"

namespace splat {
namespace {

template <int C>
struct Residual : Block {
    Floats remaining;
    Floats gradient[C];

    void clear() {
        remaining = Floats{};
        for (Floats& channel : gradient) channel = Floats{};
    }
};

// Null but for `values` when lifting.
struct Inputs {
    const float *values, *features, *image, *alpha, *d_alpha;
};

// A row holds C sums for the features and then, with Geometry, the moments.
template <int C, bool Geometry>
constexpr int kRow = C + (Geometry ? kMoments : 0);

template <int Count>
SPLAT_FN void store_sums(const Floats* vectors, float* row) {
    Floats sums = lane_sums<Count>(vectors);
    std::memcpy(row, &sums, sizeof(float) * std::min(Count, kLanes));
    if constexpr (Count > kLanes) store_sums<Count - kLanes>(vectors + kLanes, row + kLanes);
}

template <int C>
SPLAT_FN void read_pixels(Tile<Residual<C>>& tile, Channels<C> channels, Inputs in) {
    bool with_alpha = in.d_alpha && channels.first == 0;
    tile.for_each_pixel([=](Residual<C>& block, int lane, int64_t pixel) {
        float gradient[C], colour[C];
        channels.read(in.values, pixel, gradient);
        for (int c = 0; c < C; ++c) lane_of(block.gradient[c], lane) = gradient[c];
        if (!in.alpha) return;
        channels.read(in.image, pixel, colour);
        float remaining = with_alpha ? (in.alpha[pixel] - 1.0f) * in.d_alpha[pixel] : 0.0f;
        for (int c = 0; c < C; ++c) remaining += colour[c] * gradient[c];
        lane_of(block.remaining, lane) = remaining;
    });
}

template <int C, bool Geometry>
void sum_tile(Tile<Residual<C>>& tile, const Tiling& tiling, int index, const float* features, float* rows) {
    for (int at = tiling.starts[index], end = at + tiling.lengths[index]; at < end; ++at, rows += kRow<C, Geometry>) {
        int64_t rank = tiling.ranks[at], ahead = tiling.ranks[std::min(at + 4, end - 1)];
        __builtin_prefetch(tiling.sorted + ahead);
        const Stencil stencil(tiling.sorted[rank], tile.left, tile.top);
        float colour[C];
        if constexpr (Geometry) {
            __builtin_prefetch(features + ahead * C);
            std::copy_n(features + rank * C, C, colour);
        }
        // Two loops, as in one the chain from a position to a sum is longer than the processor looks ahead.
        Sample<Floats> samples[kBlocks];
        Residual<C>* blocks[kBlocks];
        int count = 0;
        for (uint64_t mask = tiling.masks[at]; mask; mask &= mask - 1, ++count) {
            Residual<C>& block = *(blocks[count] = tile.blocks + unsigned(__builtin_ctzll(mask)));
            samples[count] = stencil.at(block.x, block.y, block.transmittance);
        }
        Floats sums[kRow<C, Geometry>] = {};
        for (int i = 0; i < count; ++i) {
            Residual<C>& block = *blocks[i];
            Floats weight = absorb(samples[i].alpha, block.transmittance);
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) sums[c] += weight * block.gradient[c];
            if constexpr (Geometry) {
                Floats tint = colour[0] * block.gradient[0];
                SPLAT_UNROLL
                for (int c = 1; c < C; ++c) tint += colour[c] * block.gradient[c];
                add_moments(sums + C, samples[i], log_alpha_gradient(samples[i].alpha, weight, tint, block.remaining));
            }
        }
        store_sums<kRow<C, Geometry>>(sums, rows);
    }
}

class Replay {
public:
    Replay(Context& context, const Canvas& canvas, const Trace& trace, bool geometry)
        : context(context), canvas(canvas), tiling(canvas, trace), first_row(tiling.tiles + 1) {
        for (int tile = 0; tile < tiling.tiles; ++tile) first_row[tile + 1] = first_row[tile] + tiling.lengths[tile];
        size_t channels = canvas.channels > 4 ? kMaxChannels : canvas.channels == 3 ? 3 : 4;
        size_t row = channels + (geometry ? kMoments : 0);
        rows = context.scratch<float>(first_row.back() * row);
        totals = context.scratch<float>(tiling.drawn * (row + channels));
        by_rank = totals + tiling.drawn * row;
    }

    // Writes this group's columns of `d_features` and adds to `d_footprints`, for the Gaussians that are drawn.
    template <bool Geometry, int C>
    void run(Channels<C> channels, const Inputs& in, float* d_footprints, float* d_features) {
        constexpr int kWidth = kRow<C, Geometry>;
        if constexpr (Geometry) gather(context, tiling, channels, in.features, by_rank);
        parallel_for(context, tiling.tiles, [&](int index) {
            if (tiling.lengths[index] == 0) return;
            Tile<Residual<C>> tile(tiling, canvas, index);
            read_pixels(tile, channels, in);
            sum_tile<C, Geometry>(tile, tiling, index, by_rank, rows + first_row[index] * kWidth);
        });
        int64_t grain = std::max<int64_t>(2048, divide_up(tiling.drawn, 4 * context.threads));
        parallel_ranges(context, tiling.drawn, grain, [&](int64_t begin, int64_t end) {
            add_rows<kWidth>(begin, end);
            for (int64_t rank = begin; rank < end; ++rank) {
                const float* total = totals + rank * kWidth;
                channels.write(d_features, tiling.order[rank], total);
                if constexpr (Geometry) {
                    Footprint<float> d = footprint_gradient(tiling.sorted[rank], total + C);
                    float fields[kFootprintFloats], *to = d_footprints + int64_t(tiling.order[rank]) * kFootprintFloats;
                    std::memcpy(fields, &d, sizeof d);
                    for (int i = 0; i < kFootprintFloats; ++i) to[i] += fields[i];
                }
            }
        });
    }

private:
    template <int Width>
    void add_rows(int64_t first_rank, int64_t end_rank) {
        std::fill(totals + first_rank * Width, totals + end_rank * Width, 0.0f);
        for (int tile = 0; tile < tiling.tiles; ++tile) {
            const int32_t *list = tiling.ranks + tiling.starts[tile], *end = list + tiling.lengths[tile];
            for (const int32_t* at = std::lower_bound(list, end, first_rank); at < end && *at < end_rank; ++at) {
                const float* __restrict row = rows + (first_row[tile] + (at - list)) * Width;
                float* __restrict total = totals + int64_t(*at) * Width;
#pragma omp simd
                for (int i = 0; i < Width; ++i) total[i] += row[i];
            }
        }
    }

    const Context& context;
    const Canvas& canvas;
    const Tiling tiling;
    std::vector<int64_t> first_row;
    float *rows, *totals, *by_rank;
};

}  // namespace

void blend_backward(Context& context, const Canvas& canvas, const Trace& trace, const float*, const float* features,
                    const float* image, const float* alpha, const float* d_image, const float* d_alpha,
                    float* d_footprints, float* d_features) {
    parallel_clear(context, d_footprints, int64_t(canvas.count) * kFootprintFloats);
    parallel_clear(context, d_features, int64_t(canvas.count) * canvas.channels);
    Replay replay(context, canvas, trace, true);
    for_each_channel_group(canvas.channels, [&](auto channels) {
        replay.run<true>(channels, {d_image, features, image, alpha, d_alpha}, d_footprints, d_features);
    });
}

void lift(Context& context, const Canvas& canvas, const Trace& trace, const float*, const float* values, float* sums) {
    parallel_clear(context, sums, int64_t(canvas.count) * canvas.channels);
    Replay replay(context, canvas, trace, false);
    for_each_channel_group(canvas.channels, [&](auto channels) { replay.run<false>(channels, {values}, nullptr, sums); });
}

}  // namespace splat
