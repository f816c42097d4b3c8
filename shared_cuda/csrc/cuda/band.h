// What the forward and backward passes share. A block draws a tile, and each of its warps draws a band of it on its
// own, with no barrier between them. A band is a row of 8x8 patches, and a lane holds two neighbouring pixels of
// each patch. All of a lane's pixels lie in one row, so they share half of a Gaussian's arithmetic.
#pragma once

#include "../math/blend.h"
#include "../variants.h"
#include "access.h"
#include "tiling.h"
#include "warp.h"

namespace splat {

constexpr int kPatch = 8, kPatches = kTileWidth / kPatch, kBands = kTileHeight / kPatch;
constexpr int kPerPatch = kPatch * kPatch / kWarp, kPixels = kPatches * kPerPatch;  // of one lane
constexpr int kTileThreads = kBands * kWarp;

// A Gaussian as the lanes read it from shared memory, 16 bytes at a time.
template <int C>
struct alignas(16) Entry {
    Stencil stencil;
    uint32_t patches;  // a bit for each that it touches
    uint32_t index;
    float features[C];
};

class Band {
public:
    float transmittance[kPixels];

    // Pixels outside the picture start out finished.
    SPLAT_FN Band(const Canvas& canvas, const Tiling& tiling)
        : width(canvas.width), height(canvas.height), left(blockIdx.x % tiling.columns * kTileWidth),
          top(blockIdx.x / tiling.columns * kTileHeight + warp_index() * kPatch) {
        SPLAT_UNROLL
        for (int p = 0; p < kPixels; ++p) transmittance[p] = inside(p) ? 1.0f : 0.0f;
    }

    SPLAT_FN bool inside(int p) const { return left + column(p) < width && top + row() < height; }
    SPLAT_FN int64_t pixel(int p) const { return int64_t(top + row()) * width + left + column(p); }

    // Calls visit(Entry<C>) in all lanes together for each Gaussian that touches an unfinished patch, nearest first.
    // Each lane fetches and culls one Gaussian of 32, and those that remain are packed into shared memory.
    template <int C, class Visit>
    SPLAT_FN void for_each_gaussian(const Tiling& tiling, const float* footprints, const float* features,
                                    Channels<C> channels, const Visit& visit) const {
        using Batches = Entry<C>[kBands][kWarp];
        SPLAT_SHARED(Batches, batches);
        Entry<C>* batch = batches[warp_index()];
        uint32_t lane = lane_index(), first = tiling.starts[blockIdx.x], end = tiling.starts[blockIdx.x + 1];
        auto index_at = [&](uint32_t place) { return place < end ? tiling.indices[place] : 0; };
        for (uint32_t next = index_at(first + lane); first < end; first += kWarp) {
            uint32_t unfinished = unfinished_patches();
            if (!unfinished) return;
            Entry<C> own = {};
            own.index = next;
            next = index_at(first + kWarp + lane);
            if (first + lane < end) {
                Footprint<float> footprint = load_footprint(footprints, own.index);
                channels.read(features, own.index, own.features);
                own.stencil = Stencil(footprint, float(left), float(top));
                own.patches = touched_patches(footprint) & unfinished;
            }
            uint32_t kept = __ballot_sync(kAllLanes, own.patches != 0);
            if (own.patches) batch[__popc(kept & ((1u << lane) - 1))] = own;
            __syncwarp();
            for (int i = 0, size = __popc(kept); i < size; ++i) visit(Entry<C>(batch[i]));
            __syncwarp();  // A vote follows, but votes order no memory.
        }
    }

    // Blends a Gaussian into this lane's pixels, and calls visit(p, Sample, weight) for those in its patches.
    template <int C, class Visit>
    SPLAT_FN void absorb_into_pixels(const Entry<C>& entry, const Visit& visit) {
        SPLAT_UNROLL
        for (int patch = 0; patch < kPatches; ++patch) {
            if (!(entry.patches >> patch & 1)) continue;
            SPLAT_UNROLL
            for (int p = patch * kPerPatch; p < (patch + 1) * kPerPatch; ++p) {
                Sample<float> sample = entry.stencil.at(column(p) + 0.5f, row() + 0.5f, transmittance[p]);
                visit(p, sample, absorb(sample.alpha, transmittance[p]));
            }
        }
    }

private:
    static SPLAT_FN int row() { return lane_index() * kPerPatch / kPatch; }
    static SPLAT_FN int column(int p) { return lane_index() * kPerPatch % kPatch + p / kPerPatch * kPatch + p % kPerPatch; }

    SPLAT_FN uint32_t unfinished_patches() const {
        uint32_t patches = 0;
        SPLAT_UNROLL
        for (int patch = 0; patch < kPatches; ++patch) {
            bool open = false;
            SPLAT_UNROLL
            for (int i = 0; i < kPerPatch; ++i) open |= transmittance[patch * kPerPatch + i] > kMinTransmittance;
            if (__any_sync(kAllLanes, open)) patches |= 1u << patch;
        }
        return patches;
    }

    SPLAT_FN uint32_t touched_patches(Footprint<float> footprint) const {
        footprint.x -= left;
        footprint.y -= top;
        Span<float> x = cells(Outline<float>(footprint).columns_between(0.49f, kPatch - 0.49f), kPatch, kPatches);
        return (~0u << int(x.low)) & ~(~0u << int(x.high));
    }

    int width, height, left, top;
};

}  // namespace splat
