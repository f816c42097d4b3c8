// The backward pass, and lifting, which is its part for the features. Both replay the forward pass's
// lists. A Gaussian's sums over one tile stay in registers and go to a row of their own; the rows are then
// added in the order of the tiles, so the result does not depend on the threads.
#include "tile.h"

namespace splat {
namespace {

template <int C>
struct Residual {
    Floats transmittance, gradient[C];  // in units of kClear and of its inverse
    Floats behind;                      // blend.h's `remaining`, divided by the transmittance
};

// Null but for `values` when lifting.
struct Inputs {
    const float *values, *features, *image, *alpha, *d_alpha;
};

// One Gaussian's sums over one tile: with Geometry the moments, and then C for the features.
template <int C, bool Geometry>
struct Row {
    static constexpr int kFirstFeature = Geometry ? kMoments : 0, kSums = kFirstFeature + C;
    float sums[kSums];
    int32_t index;
};

template <int Count>
SPLAT_FN void store_sums(const Floats* vectors, float* row) {
    Floats sums = lane_sums<Count>(vectors);
    std::memcpy(row, &sums, sizeof(float) * std::min(Count, kLanes));
    if constexpr (Count > kLanes) store_sums<Count - kLanes>(vectors + kLanes, row + kLanes);
}

template <int C>
SPLAT_FN void read_pixels(Residual<C>* blocks, const Tile& tile, Channels<C> channels, Inputs in) {
    for (int b = 0; b < tile.blocks; ++b) {
        Residual<C>& block = blocks[b];
        block.transmittance = tile.first_transmittance(b);
        auto gradient = tile.read(channels, in.values, b);
        for (int c = 0; c < C; ++c) block.gradient[c] = gradient[c] * (1.0f / kClear);
        if (!in.alpha) continue;
        auto colour = tile.read(channels, in.image, b);
        Floats remaining = {};
        if (in.d_alpha && channels.first == 0) {
            remaining = (tile.read(kOneChannel, in.alpha, b)[0] - 1.0f) * tile.read(kOneChannel, in.d_alpha, b)[0];
        }
        for (int c = 0; c < C; ++c) remaining += colour[c] * gradient[c];
        block.behind = remaining * (1.0f / kClear);
    }
}

// Replays the entries [at, end), which are at most a batch. `next_row(index)` says where each one's sums go.
template <int C, bool Geometry, class NextRow>
__attribute__((noinline)) void sum_batch(Residual<C>* blocks, const Tiling& tiling, int tile, Channels<C> channels,
                                         const float* features, int at, int end, NextRow next_row) {
    const int32_t* indices = tiling.indices + at;
    const Run* runs = tiling.runs + at;
    float colours[kBatch][C];
    for (int i = 0; Geometry && i < end - at; ++i) channels.read(features, indices[i], colours[i]);
    const Walks walks(tiling, tile, at, end - at);
    for (int i = 0; i < end - at; ++i) {
        Walk walk = walks[i];
        Run run = runs[i];
        float colour[C];
        if constexpr (Geometry) std::copy_n(colours[i], C, colour);
        Floats sums[Row<C, Geometry>::kSums] = {}, running[3] = {};
        for (Residual<C>*block = blocks + run.first, *last = blocks + run.end; block != last; ++block) {
            Floats alpha = walk.step(block->transmittance), weight = absorb(alpha, block->transmittance);
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) sums[Row<C, Geometry>::kFirstFeature + c] += weight * block->gradient[c];
            if constexpr (Geometry) {
                // log_alpha_gradient is weight * contrast, which takes fewer operations.
                Floats contrast = -block->behind;
                SPLAT_UNROLL
                for (int c = 0; c < C; ++c) contrast += colour[c] * block->gradient[c];
                contrast /= 1.0f - alpha;
                block->behind -= alpha * contrast;
                running[2] += running[1] += running[0] += weight * contrast;
                sums[kPull] += weight * absolute(contrast);
            }
        }
        if constexpr (Geometry) walks.moments(i, run, running, sums);
        Row<C, Geometry>* row = next_row(indices[i]);
        store_sums<Row<C, Geometry>::kSums>(sums, row->sums);
        row->index = indices[i];
    }
}

// In place, to the footprints' gradient.
SPLAT_FN void convert_moments(const Group& group, const float* footprints, float* d_footprints) {
    auto moments = group.read<kFootprintFloats>(d_footprints);
    auto pulled = moments[kPull] != 0.0f;  // The others' moments are zero, as their footprints may be.
    Floats one = all<Floats>(1.0f);
    if (!any_above((pulled | (moments.back() != 0.0f)) ? one : Floats{}, 0.0f)) return;
    Footprint<Floats> f = group.footprint(footprints);
    for (Floats* divisor : {&f.inverse_width, &f.inverse_height, &f.opacity}) *divisor = pulled ? *divisor : one;
    group.write(footprint_gradient(f, moments.data()), d_footprints);
}

// A share is a range of the Gaussians, whose rows one task adds up. Each tile lays its rows out share by share.
class Replay {
public:
    Replay(Context& context, const Canvas& canvas, const float* footprints, const Trace& trace, bool geometry)
        : context(context), canvas(canvas), tiling(canvas, footprints, trace), first_row(tiling.tiles + 1) {
        for (int tile = 0; tile < tiling.tiles; ++tile) first_row[tile + 1] = first_row[tile] + tiling.lengths[tile];
        while (canvas.count >> share_bits >= std::min(kMaxShares, 16 * context.threads)) ++share_bits;
        shares = (canvas.count >> share_bits) + 1;
        size_t channels = canvas.channels > 4 ? kMaxChannels : canvas.channels == 3 ? 3 : 4;
        memory = context.scratch<float>(first_row.back() * (channels + (geometry ? kMoments : 0) + 1));
        ends = context.scratch<int32_t>(size_t(tiling.tiles) * shares);
    }

    // Writes this group's columns of `d_features`. The moments gather in `d_footprints` until the last group.
    template <bool Geometry, int C>
    void run(Channels<C> channels, const Inputs& in, float* d_footprints, float* d_features) {
        auto rows = static_cast<Row<C, Geometry>*>(memory);
        for_each_tile(context, tiling, canvas, [&](const Tile& tile) { sum_tile(tile, channels, in, rows); });
        parallel_ranges(context, canvas.count, 1 << share_bits, [&](int64_t begin, int64_t end) {
            auto clear = [&](float* array, int width) { std::fill(array + begin * width, array + end * width, 0.0f); };
            if (channels.first == 0) clear(d_features, canvas.channels);
            if (Geometry && channels.first == 0) clear(d_footprints, kFootprintFloats);
            add_rows(int(begin >> share_bits), channels, rows, d_footprints, d_features);
            if (!Geometry || channels.first + channels.size < canvas.channels) return;
            for_each_group(begin, end, [&](Group group) { convert_moments(group, tiling.footprints, d_footprints); });
        });
    }

private:
    static constexpr int kMaxShares = 256;

    template <int C, bool Geometry>
    void sum_tile(const Tile& tile, Channels<C> channels, const Inputs& in, Row<C, Geometry>* rows) {
        int begin = tiling.starts[tile.index], end = begin + tiling.lengths[tile.index], bits = share_bits;
        int32_t cursors[kMaxShares], row = first_row[tile.index];
        std::fill_n(cursors, shares, 0);
        for (int at = begin; at < end; ++at) ++cursors[tiling.indices[at] >> bits];
        for (int share = 0; share < shares; ++share) row += std::exchange(cursors[share], row);
        if (begin < end) {
            prefetch_batch(tiling, channels, in.features, begin, end);
            Residual<C> blocks[kBlocks];
            read_pixels(blocks, tile, channels, in);
            auto next_row = [rows, bits, &cursors](int32_t index) { return rows + cursors[index >> bits]++; };
            for (int at = begin; at < end; at += kBatch) {
                prefetch_batch(tiling, channels, in.features, at + kBatch, end);
                prefetch(rows + row + (at - begin), kBatch);  // the next tile's, roughly
                sum_batch<C, Geometry>(blocks, tiling, tile.index, channels, in.features, at,
                                       std::min(end, at + kBatch), next_row);
            }
        }
        std::copy_n(cursors, shares, ends + int64_t(tile.index) * shares);
    }

    template <int C, bool Geometry>
    void add_rows(int share, Channels<C> channels, const Row<C, Geometry>* rows, float* d_footprints,
                  float* d_features) const {
        for (int64_t at = share, last = int64_t(tiling.tiles) * shares; at < last; at += shares) {
            for (auto *row = rows + (at ? ends[at - 1] : 0), *end = rows + ends[at]; row != end; ++row) {
                int64_t index = row->index;
                float features[C];
                channels.read(d_features, index, features);
                for (int c = 0; c < C; ++c) features[c] += row->sums[row->kFirstFeature + c];
                channels.write(d_features, index, features);
                if constexpr (Geometry) {
                    // The eighth is a feature's sum, which the conversion overwrites.
                    float* __restrict moments = d_footprints + index * kFootprintFloats;
#pragma omp simd
                    for (int i = 0; i < kFootprintFloats; ++i) moments[i] += row->sums[i];
                }
            }
        }
    }

    const Context& context;
    const Canvas& canvas;
    const Tiling tiling;
    std::vector<int32_t> first_row;
    int share_bits = 10, shares;
    void* memory;   // for the rows
    int32_t* ends;  // (tiles, shares): of each one's rows
};

}  // namespace

void blend_backward(Context& context, const Canvas& canvas, const Trace& trace, const float* footprints,
                    const float* features, const float* image, const float* alpha, const float* d_image,
                    const float* d_alpha, float* d_footprints, float* d_features) {
    Replay replay(context, canvas, footprints, trace, true);
    for_each_channel_group(canvas.channels, [&](auto channels) {
        replay.run<true>(channels, {d_image, features, image, alpha, d_alpha}, d_footprints, d_features);
    });
}

void lift(Context& context, const Canvas& canvas, const Trace& trace, const float* footprints, const float* values,
          float* sums) {
    Replay replay(context, canvas, footprints, trace, false);
    for_each_channel_group(canvas.channels,
                           [&](auto channels) { replay.run<false>(channels, {values}, nullptr, sums); });
}

}  // namespace splat
