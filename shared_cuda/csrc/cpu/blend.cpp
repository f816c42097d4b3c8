// The forward pass. A column's pixels stay in L1 while a batch of Gaussians goes by, nearest first. Each Gaussian
// visits only the run of blocks that its outline touches, less the finished blocks at its ends.
#include "tile.h"

namespace splat {
namespace {

template <int C>
struct Paint {
    Floats transmittance, colour[C];
};

template <int C>
__attribute__((noinline)) void paint(Paint<C>* blocks, const Batch& batch, int column, const Runs& runs,
                                     const float (*colours)[C], PrefetchQueue& prefetches) {
    Start starts[kBatch];
    batch.start(column, runs, starts);
    for (int i = 0, count = runs.count; i < count; ++i) {
        prefetches.run<2>();
        Run run = runs.each[i];
        Walk walk = batch.walk(run, starts[i]);
        Floats colour[C];
        for (int c = 0; c < C; ++c) colour[c] = all<Floats>(colours[run.entry][c]);
        Paint<C>*block = blocks + run.first, *last = blocks + run.end;
        do {
            Floats weight = absorb(walk.step(block->transmittance), block->transmittance);
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) block->colour[c] += weight * colour[c];
        } while (++block != last);
    }
}

// A bit for each block.
template <int C>
SPLAT_FN uint64_t unfinished_among(const Paint<C>* blocks, int count) {
    uint64_t bits = 0;
    while (count--) bits = 2 * bits + any_above(blocks[count].transmittance, kMinAlpha);
    return bits;
}

// The first group of channels also sorts the tile's list, finds its runs and shortens it.
template <int C>
void paint_tile(Paint<C> (*blocks)[kBlocks], const Tiling& tiling, const Tile& tile, Channels<C> channels,
                const float* features, PrefetchQueue& prefetches) {
    bool first = channels.first == 0, finished = false;
    int begin = tiling.starts[tile.index], at = begin;
    int end = first ? tiling.starts[tile.index + 1] : begin + tiling.lengths[tile.index];
    if (first) tiling.sort(tile.index);
    for (; at < end && !finished; at += kBatch) {
        const Batch batch(tiling, tile.index, at, end, first);
        float colours[kBatch][C];
        for (int i = 0; i < batch.count; ++i) channels.read(features, batch.indices[i], colours[i]);
        int earlier = prefetches.size();
        expect_batch(tiling, channels, features, at + kBatch, end, prefetches);
        finished = first;
        for (int column = 0; column < tile.columns; ++column) {
            Runs& runs = tiling.runs(tile.index, at)[column];
            if (first) {
                uint64_t unfinished = unfinished_among(blocks[column], tile.blocks);
                batch.trace(column, tile.blocks, unfinished, runs);
                finished &= !unfinished;
            }
            paint(blocks[column], batch, column, runs, colours, prefetches);
        }
        prefetches.drop_above(earlier);
    }
    if (first) tiling.lengths[tile.index] = std::min(at - finished * kBatch, end) - begin;
}

template <int C>
void blend_channels(const Context& context, const Canvas& canvas, const Tiling& tiling, Channels<C> channels,
                    const float* features, const float* background, float* image, float* alpha) {
    parallel_for(context, tiling.tiles, [&](int index) {
        const Tile tile(tiling, canvas, index);
        Paint<C> blocks[kColumns][kBlocks];
        tile.for_each_block([&](Block at) SPLAT_INLINE {
            Paint<C>& block = blocks[at.column][at.row];
            block.transmittance = tile.first_transmittance(at);
            for (int c = 0; c < C; ++c) block.colour[c] = Floats{};
        });
        PrefetchQueue prefetches;
        tile.expect(alpha, 1, prefetches), tile.expect(image, canvas.channels, prefetches);
        paint_tile(blocks, tiling, tile, channels, features, prefetches);
        float behind[C], gain[C];
        channels.read(background, 0, behind);
        channels.read_gain(canvas.gain, gain);
        tile.for_each_block([&](Block at) SPLAT_INLINE {
            const Paint<C>& block = blocks[at.column][at.row];
            // Exact where nothing was drawn.
            Floats colour[C], covered = (kClear - block.transmittance) * (1.0f / kClear);
            for (int c = 0; c < C; ++c)
                colour[c] = block.colour[c] * (gain[c] * (1.0f / kClear)) + (1.0f - covered) * behind[c];
            tile.write(channels, image, at, colour);
            tile.write(kOneChannel, alpha, at, &covered);
        });
    });
}

}  // namespace

void blend(Context& context, const Canvas& canvas, const float* footprints, const float* features,
           const float* background, float* image, float* alpha) {
    Tiling tiling(context, canvas, footprints);
    for_each_channel_group(canvas.channels, [&](auto channels) {
        blend_channels(context, canvas, tiling, channels, features, background, image, alpha);
    });
}

}  // namespace splat
