// The backward pass, and lifting, which is its part for the features. Both replay the forward pass's runs. A
// Gaussian's sums over one tile go to a row of their own; the rows are then added in the order of the tiles, so the
// result does not depend on the threads.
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
    static constexpr int kQuads = divide_up(kSums, 4);
    using Unfinished = Floats[kQuads];  // four sums to a vector, whose quads are yet to be added

    float sums[kSums];
    int32_t index;

    SPLAT_FN void finish(const Unfinished& vectors, int32_t gaussian) {
        for (int q = 0; q < kQuads; ++q) {
            Quad total = sum_of_quads(vectors[q]);
            std::memcpy(sums + 4 * q, &total, sizeof(float) * std::min(4, kSums - 4 * q));
        }
        index = gaussian;
    }
};

template <int C>
void read_pixels(Residual<C> (*blocks)[kBlocks], const Tile tile, Channels<C> channels, const float* gains, Inputs in) {
    float gain[C];
    channels.read_gain(gains, gain);
    tile.for_each_block([&](Block at) SPLAT_INLINE {
        Residual<C>& block = blocks[at.column][at.row];
        block.transmittance = tile.first_transmittance(at);
        auto gradient = tile.read(channels, in.values, at);
        for (int c = 0; c < C; ++c) block.gradient[c] = gradient[c] * (gain[c] * (1.0f / kClear));
        if (!in.alpha) return;
        auto colour = tile.read(channels, in.image, at);
        Floats remaining = {};
        if (in.d_alpha && channels.first == 0) {
            remaining = (tile.read(kOneChannel, in.alpha, at)[0] - 1.0f) * tile.read(kOneChannel, in.d_alpha, at)[0];
        }
        for (int c = 0; c < C; ++c) remaining += colour[c] * gradient[c];
        block.behind = remaining * (1.0f / kClear);
    });
}

// Adds what a batch sums in one column to `totals`, by entry.
template <int C, bool Geometry, bool Absgrad>
__attribute__((noinline)) void sum_runs(Residual<C>* blocks, const Batch& batch, int column, const Runs& runs,
                                        const float (*colours)[C], typename Row<C, Geometry>::Unfinished* totals,
                                        PrefetchQueue& queue) {
    using R = Row<C, Geometry>;
    PrefetchQueue::Worker prefetches(queue);
    Floats columns = Batch::lane_columns(column);
    batch.for_each_walk(column, runs, [&](Run run, Walk walk) SPLAT_INLINE {
        prefetches.run<3>();
        Floats colour[C], sums[R::kSums] = {}, running[3] = {};
        for (int c = 0; Geometry && c < C; ++c) colour[c] = all<Floats>(colours[run.entry][c]);
        Residual<C>*block = blocks + run.first, *last = blocks + run.end;
        do {
            Floats alpha = walk.step(block->transmittance), weight = absorb(alpha, block->transmittance);
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) sums[R::kFirstFeature + c] += weight * block->gradient[c];
            if constexpr (Geometry) {
                // log_alpha_gradient is weight * contrast, which takes fewer operations.
                Floats contrast = -block->behind;
                SPLAT_UNROLL
                for (int c = 0; c < C; ++c) contrast += colour[c] * block->gradient[c];
                contrast /= 1.0f - alpha;
                block->behind -= alpha * contrast;
                running[2] += running[1], running[1] += running[0], running[0] += weight * contrast;
                if constexpr (Absgrad) sums[kAbsgrad] += weight * absolute(contrast);
            }
        } while (++block != last);
        if constexpr (Geometry) batch.moments(columns, run, running, sums);
        for_each_constant(std::make_integer_sequence<int, R::kQuads>{}, [&](auto q) SPLAT_INLINE {
            totals[run.entry][q] += sums_within_quads<R::kSums - 4 * q()>(sums + 4 * q);
        });
    });
}

// In place, to the footprints' gradient.
SPLAT_FN void convert_moments(const Group& group, const float* footprints, float* d_footprints) {
    auto moments = group.read<kFootprintFloats>(d_footprints);
    Ints bits = {};
    for (Floats moment : moments) bits |= Ints(moment);
    auto reached = bits != 0;  // The others' footprints may be zero too.
    Floats one = all<Floats>(1.0f);
    if (!any_above(reached ? one : Floats{}, 0.0f)) return;
    Footprint<Floats> f = group.footprint(footprints);
    for (Floats* divisor : {&f.inverse_width, &f.inverse_height, &f.opacity}) *divisor = reached ? *divisor : one;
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
        parallel_for(context, tiling.tiles, [&](int tile) {
            sum_tile(Tile(tiling, canvas, tile), channels, in, rows);
        });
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
        Residual<C> blocks[kColumns][kBlocks];
        if (begin < end) read_pixels(blocks, tile, channels, canvas.gain, in);
        PrefetchQueue prefetches;
        const Tile next(tiling, canvas, (tile.index + 1) % tiling.tiles);  // This thread is likely to take it.
        int next_at = tiling.starts[next.index], next_end = next_at + tiling.lengths[next.index];
        for (const float* picture : {in.values, in.image}) {
            if (picture) next.expect(picture, canvas.channels, prefetches);
        }
        // Only colour is trained for long enough to deserve a second loop.
        auto sum_column = canvas.absgrad ? sum_runs<C, Geometry, Geometry> : sum_runs<C, Geometry, Geometry && C != 3>;
        for (int at = begin; at < end; at += kBatch) {
            const Batch batch(tiling, tile.index, at, end, false);
            float colours[kBatch][C];
            for (int i = 0; Geometry && i < batch.count; ++i) channels.read(in.features, batch.indices[i], colours[i]);
            int earlier = prefetches.size();
            if (at + kBatch < end) expect_batch(tiling, channels, in.features, at + kBatch, end, prefetches);
            else expect_batch(tiling, channels, in.features, next_at, next_end, prefetches);
            int32_t places[kBatch];
            for (int i = 0; i < batch.count; ++i) places[i] = cursors[batch.indices[i] >> bits]++;
            prefetches.add_each(batch.count, [&](int i) { return &rows[places[i]].index; });
            typename Row<C, Geometry>::Unfinished totals[kBatch];
            std::memset(totals, 0, batch.count * sizeof totals[0]);
            const Runs* runs = tiling.runs(tile.index, at);
            for (int column = 0; column < tile.columns; ++column)
                sum_column(blocks[column], batch, column, runs[column], colours, totals, prefetches);
            prefetches.drop_above(earlier);
            for (int i = 0; i < batch.count; ++i) rows[places[i]].finish(totals[i], batch.indices[i]);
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
