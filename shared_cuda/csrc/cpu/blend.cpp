// The forward pass. A tile's pixels stay in L1 while its Gaussians go by, nearest first. Each Gaussian
// visits only the run of blocks that its outline touches, less the finished blocks at its ends.
#include "tile.h"

namespace splat {
namespace {

template <int C>
struct Paint {
    Floats transmittance, colour[C];
};

// The same outline with x and y exchanged.
SPLAT_FN Outline<Floats> transposed(Outline<Floats> outline) {
    Floats inverse = 1.0f / outline.half_width, aspect = outline.half_height * inverse;
    std::swap(outline.x, outline.y);
    std::swap(outline.half_width, outline.half_height);
    outline.inverse_height = outline.reach * inverse;
    outline.width *= aspect;
    outline.lean *= aspect;
    return outline;
}

// Moves those of the entries [at, end) that touch an unfinished block to `kept`, with their runs. Returns their end.
int trace(const Tiling& tiling, int tile, int at, int end, uint64_t unfinished, int kept) {
    float left = tiling.left(tile), top = tiling.top(tile);
    Ints firsts[kBatch / kLanes], ends[kBatch / kLanes];
    int32_t some[kBatch];
    for (int i = 0; i < kBatch; ++i) some[i] = tiling.indices[std::min(at + i, end - 1)];
    for (int i = 0; i * kLanes < end - at; ++i) {
        Footprint<Floats> f = tiling.gather(some + i * kLanes);
        f.x -= left, f.y -= top;
        Span<Floats> pixels = transposed(Outline<Floats>(f)).columns_between(0.49f, kTileWidth - 0.49f);
        Span<Floats> blocks = cells(pixels, kBlockHeight, kBlocks);
        firsts[i] = truncate(blocks.low), ends[i] = truncate(blocks.high);
    }
    int32_t* indices = tiling.indices;
    Run* runs = tiling.runs;
    for (int i = 0; i < end - at; ++i) {
        int first = reinterpret_cast<int32_t*>(firsts)[i], last = reinterpret_cast<int32_t*>(ends)[i] - 1;
        uint64_t touched = unfinished & (~uint64_t(0) << (first & 63)) & (~uint64_t(0) >> (~last & 63));
        indices[kept] = some[i];
        runs[kept] = {uint8_t(__builtin_ctzll(touched | uint64_t(1) << 63)),
                      uint8_t(64 - __builtin_clzll(touched | 1))};
        kept += (touched != 0) & (first <= last);
    }
    return kept;
}

// Blends the entries [at, end), which are at most a batch.
template <int C>
SPLAT_FN void paint(Paint<C>* blocks, const Tiling& tiling, int tile, Channels<C> channels, const float* features,
                    int at, int end) {
    float colours[kBatch][C];
    for (int i = 0; i < end - at; ++i) channels.read(features, tiling.indices[at + i], colours[i]);
    const Walks walks(tiling, tile, at, end - at);
    const Run* runs = tiling.runs + at;
    for (int i = 0; i < end - at; ++i) {
        Walk walk = walks[i];
        float colour[C];
        std::copy_n(colours[i], C, colour);
        Run run = runs[i];
        for (Paint<C>*block = blocks + run.first, *last = blocks + run.end; block != last; ++block) {
            Floats weight = absorb(walk.step(block->transmittance), block->transmittance);
            SPLAT_UNROLL
            for (int c = 0; c < C; ++c) block->colour[c] += weight * colour[c];
        }
    }
}

// The first pass over a tile, which also writes its shortened list.
template <int C>
void paint_and_trace(Paint<C>* blocks, const Tiling& tiling, const Tile& tile, Channels<C> channels,
                     const float* features) {
    int begin = tiling.starts[tile.index], end = tiling.starts[tile.index + 1], kept = begin;
    uint64_t unfinished = ~uint64_t(0) >> (kBlocks - tile.blocks);
    for (int at = begin; at < end && unfinished; at += kBatch) {
        prefetch_batch(tiling, channels, features, at + kBatch, end);
        int first = std::exchange(kept, trace(tiling, tile.index, at, std::min(end, at + kBatch), unfinished, kept));
        if (first == kept) continue;
        paint(blocks, tiling, tile.index, channels, features, first, kept);
        unfinished = 0;
        for (int b = tile.blocks; b--;) unfinished = 2 * unfinished + any_above(blocks[b].transmittance, kMinAlpha);
    }
    tiling.lengths[tile.index] = kept - begin;
}

template <int C>
void blend_channels(const Context& context, const Canvas& canvas, const Tiling& tiling, Channels<C> channels,
                    const float* features, const float* background, float* image, float* alpha) {
    float behind[C];
    channels.read(background, 0, behind);
    for_each_tile(context, tiling, canvas, [&](const Tile& tile) {
        Paint<C> blocks[kBlocks];
        for (int b = 0; b < tile.blocks; ++b) blocks[b] = {tile.first_transmittance(b)};
        if (channels.first == 0) {
            paint_and_trace(blocks, tiling, tile, channels, features);
        } else {
            for (int at = tiling.starts[tile.index], end = at + tiling.lengths[tile.index]; at < end; at += kBatch) {
                prefetch_batch(tiling, channels, features, at + kBatch, end);
                paint(blocks, tiling, tile.index, channels, features, at, std::min(end, at + kBatch));
            }
        }
        for (int b = 0; b < tile.blocks; ++b) {
            // Exact where nothing was drawn.
            Floats colour[C], covered = (kClear - blocks[b].transmittance) * (1.0f / kClear);
            for (int c = 0; c < C; ++c)
                colour[c] = blocks[b].colour[c] * (1.0f / kClear) + (1.0f - covered) * behind[c];
            tile.write(channels, image, b, colour);
            tile.write(kOneChannel, alpha, b, &covered);
        }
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
