// The forward pass. A column's pixels stay in L1 while a batch of Gaussians goes by, nearest first. Each Gaussian
// visits only the run of blocks that its outline touches, less the finished blocks at its ends.
#include "tile.h"

namespace splat {
namespace {

// Blocks a run, on average, up to which an exponential for each block costs less than the walks do.
constexpr int kShortRun = kLanes == 16 ? 8 : 5;

template <int C>
struct Paint {
    Floats transmittance, colour[C];

    SPLAT_FN void add(Floats alpha, const Floats* tint) {
        Floats weight = absorb(alpha, transmittance);
        SPLAT_UNROLL
        for (int c = 0; c < C; ++c) colour[c] += weight * tint[c];
    }
};

template <int C>
__attribute__((noinline)) void paint_runs(Paint<C>* blocks, const Batch& batch, int column, const Runs& runs,
                                          const float (*colours)[C], PrefetchQueue& queue) {
    PrefetchQueue::Worker prefetches(queue);
    batch.for_each_walk(column, runs, [&](Run run, Walk walk) SPLAT_INLINE {
        prefetches.run<2>();
        Floats tint[C];
        for (int c = 0; c < C; ++c) tint[c] = all<Floats>(colours[run.entry][c]);
        Paint<C>*block = blocks + run.first, *last = blocks + run.end;
        do block->add(walk.step(block->transmittance), tint);
        while (++block != last);
    });
}

// For short runs. One loop takes all their blocks, so that no run ends unforeseen.
template <int C>
__attribute__((noinline)) void paint_blocks(Paint<C>* blocks, const Batch& batch, int column, const Runs& runs,
                                            const float (*colours)[C], PrefetchQueue& queue) {
    constexpr int kAtOnce = 16;
    typedef uint16_t Visits __attribute__((vector_size(2 * kAtOnce)));  // Each has a block above an entry.
    uint16_t visits[kShortRun * kBatch + kAtOnce], *end = visits;
    for (const Run *run = runs.each, *last = run + runs.count; run != last; ++run) {
        Visits some = Visits{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 8;
        some += uint16_t(run->entry | run->first << 8);
        uint16_t* at = end;
        end += run->end - run->first;
        do std::memcpy(at, &some, sizeof some), some += uint16_t(kAtOnce << 8);
        while ((at += kAtOnce) < end);
    }
    PrefetchQueue::Worker prefetches(queue);
    Floats columns = Batch::lane_columns(column);
    for (const uint16_t* visit = visits; visit != end; ++visit) {
        prefetches.run<1>();
        int entry = *visit & 255, row = *visit >> 8;
        Floats tint[C];
        for (int c = 0; c < C; ++c) tint[c] = all<Floats>(colours[entry][c]);
        blocks[row].add(batch.alpha(entry, columns, row, blocks[row].transmittance), tint);
    }
}

// Which of a column's blocks are finished. It looks again only once painting has cost several times as much.
class Progress {
public:
    Unfinished unfinished = ~0u;

    template <int C>
    SPLAT_FN void note(int painted, const Paint<C>* blocks, int count) {
        if ((visits += painted) < 6 * count) return;
        visits = 0;
        unfinished = 0;
        for (int block = (count - 1) & ~1; block >= 0; block -= 2) {
            int below = std::min(block + 1, count - 1);
            Floats clearest = maximum(blocks[block].transmittance, blocks[below].transmittance);
            unfinished = 2 * unfinished + any_above(clearest, kMinAlpha);
        }
    }

private:
    int visits = 0;  // of blocks, since the last look
};

// The first group of channels also sorts the tile's list and shortens it. If they are kept, it alone finds the runs.
template <int C>
void paint_tile(Paint<C> (*blocks)[kBlocks], const Tiling& tiling, const Tile& tile, bool traced, Channels<C> channels,
                const float* features, PrefetchQueue& prefetches) {
    bool first = channels.first == 0, to_trace = first || !traced, finished = false;
    int begin = tiling.starts[tile.index], at = begin;
    int end = first ? tiling.starts[tile.index + 1] : begin + tiling.lengths[tile.index];
    if (first) tiling.sort(tile.index);
    Progress progress[kColumns];
    for (; at < end && !finished; at += kBatch) {
        const Batch batch(tiling, tile.index, at, end, to_trace);
        float colours[kBatch][C];
        for (int i = 0; i < batch.count; ++i) channels.read(features, batch.indices[i], colours[i]);
        int earlier = prefetches.size();
        expect_batch(tiling, channels, features, at + kBatch, end, prefetches);
        finished = true;
        for (int column = 0; column < tile.columns; ++column) {
            Runs passing;
            Runs& runs = traced ? tiling.runs(tile.index, at)[column] : passing;
            int visits = to_trace ? batch.trace(column, tile.blocks, progress[column].unfinished, runs) : 0;
            // The backward pass walks, and must round as this one does.
            auto paint = !traced && visits <= kShortRun * runs.count ? paint_blocks<C> : paint_runs<C>;
            paint(blocks[column], batch, column, runs, colours, prefetches);
            if (at + kBatch < end) progress[column].note(visits, blocks[column], tile.blocks);
            finished &= !progress[column].unfinished;
        }
        prefetches.drop_above(earlier);
    }
    if (first) tiling.lengths[tile.index] = std::min(at, end) - begin;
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
        paint_tile(blocks, tiling, tile, canvas.traced, channels, features, prefetches);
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
