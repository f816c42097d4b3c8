// The forward pass. A tile's pixels stay in L1 while its Gaussians go by, nearest first. Each Gaussian
// visits only the blocks that its outline touches and that are not finished.
#include "tile.h"

namespace splat {
namespace {

template <int C>
struct Paint : Block {
    Floats colour[C];

    void clear() {
        for (Floats& channel : colour) channel = Floats{};
    }
};

// For kLanes Gaussians at once, the blocks of the tile at (left, top) that each touches.
SPLAT_FN void touched_blocks(const Footprint<float>* const* f, int left, int top, uint64_t* masks) {
    auto field = [&](float Footprint<float>::*member) { return from_lanes([&](int lane) { return f[lane]->*member; }); };
    using One = Footprint<float>;
    Outline<Floats> outline({field(&One::x) - float(left), field(&One::y) - float(top), field(&One::inverse_width),
                             field(&One::shear), field(&One::inverse_height), Floats{}, Floats{}, field(&One::reach)});
    Bits halves[2] = {};
    for (int row = 0; row < kTileSide; ++row) {
        Span<Floats> pixels = outline.columns_between(row * kBlockHeight + 0.49f, (row + 1) * kBlockHeight - 0.49f);
        Span<Floats> x = cells(pixels, kBlockWidth, kTileSide);
        Bits full = Bits{} - 1u;
        halves[row / 4] |= ((full << Bits(truncate(x.low))) & ~(full << Bits(truncate(x.high)))) << (row % 4 * kTileSide);
    }
    for (int lane = 0; lane < kLanes; ++lane) masks[lane] = uint64_t(halves[1][lane]) << 32 | halves[0][lane];
}

// Blends one Gaussian into the blocks of `mask`. Returns those that turned out to be finished already.
template <int C>
SPLAT_FN uint64_t paint(Tile<Paint<C>>& tile, const Footprint<float>& footprint, const float* features, uint64_t mask) {
    const Stencil stencil(footprint, tile.left, tile.top);
    float colour[C];
    std::copy_n(features, C, colour);
    uint64_t finished = 0;
    for (; mask; mask &= mask - 1) {
        unsigned b = __builtin_ctzll(mask);
        Paint<C>& block = tile.blocks[b];
        finished |= uint64_t(!any_above(block.transmittance, kMinTransmittance)) << b;
        Floats weight = absorb(stencil.at(block.x, block.y, block.transmittance).alpha, block.transmittance);
        SPLAT_UNROLL
        for (int c = 0; c < C; ++c) block.colour[c] += weight * colour[c];
    }
    return finished;
}

// The first pass over a tile, which also writes its shortened list.
template <int C>
void paint_and_trace(Tile<Paint<C>>& tile, const Tiling& tiling, int index, const float* features) {
    int begin = tiling.starts[index], end = tiling.starts[index + 1], kept = begin;
    uint64_t unfinished = ~uint64_t(0);
    for (int at = begin; at < end && unfinished; at += kLanes) {
        const Footprint<float>* footprints[kLanes];
        for (int lane = 0; lane < kLanes; ++lane) {
            footprints[lane] = tiling.sorted + tiling.ranks[std::min(at + lane, end - 1)];
            int64_t ahead = tiling.ranks[std::min(at + kLanes + lane, end - 1)];
            __builtin_prefetch(tiling.sorted + ahead);
            __builtin_prefetch(features + ahead * C);
        }
        uint64_t touched[kLanes];
        touched_blocks(footprints, tile.left, tile.top, touched);
        // Dropping the misses first, without a branch, keeps the loop below predictable.
        int first_kept = kept;
        for (int lane = 0; lane < std::min(kLanes, end - at); ++lane) {
            tiling.ranks[kept] = tiling.ranks[at + lane];
            kept += (tiling.masks[kept] = touched[lane] & unfinished) != 0;
        }
        for (int i = first_kept; i < kept; ++i) {
            int64_t rank = tiling.ranks[i];
            unfinished &= ~paint(tile, tiling.sorted[rank], features + rank * C, tiling.masks[i]);
        }
    }
    tiling.lengths[index] = kept - begin;
}

template <int C>
void blend_channels(const Context& context, const Canvas& canvas, const Tiling& tiling, Channels<C> channels,
                    const float* features, const float* background, float* image, float* alpha) {
    float behind[C];
    channels.read(background, 0, behind);
    parallel_for(context, tiling.tiles, [&](int index) {
        Tile<Paint<C>> tile(tiling, canvas, index);
        if (channels.first == 0) {
            paint_and_trace(tile, tiling, index, features);
        } else {
            for (int at = tiling.starts[index], end = at + tiling.lengths[index]; at < end; ++at) {
                int64_t rank = tiling.ranks[at];
                paint(tile, tiling.sorted[rank], features + rank * C, tiling.masks[at]);
            }
        }
        for (Paint<C>& block : tile.blocks) {
            for (int c = 0; c < C; ++c) block.colour[c] += block.transmittance * behind[c];
            block.transmittance = 1.0f - block.transmittance;
        }
        tile.for_each_pixel([=](Paint<C>& block, int lane, int64_t pixel) {
            float values[C];
            for (int c = 0; c < C; ++c) values[c] = lane_of(block.colour[c], lane);
            channels.write(image, pixel, values);
            alpha[pixel] = lane_of(block.transmittance, lane);
        });
    });
}

}  // namespace

void blend(Context& context, const Canvas& canvas, const float* footprints, const float* features,
           const float* background, float* image, float* alpha) {
    Tiling tiling(context, canvas, footprints);
    float* by_rank = context.scratch<float>(size_t(tiling.drawn) * (canvas.channels > 4 ? kMaxChannels : 4));
    for_each_channel_group(canvas.channels, [&](auto channels) {
        gather(context, tiling, channels, features, by_rank);
        blend_channels(context, canvas, tiling, channels, by_rank, background, image, alpha);
    });
}

}  // namespace splat
