#include "walk.h"

namespace splat {
namespace {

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

// The number of each lane's highest set bit, where the bit below it is not set.
SPLAT_FN Ints highest_bit(Bits bits) {
    Ints exponent = (Ints(__builtin_convertvector(Ints(bits), Floats)) >> 23) - 127;
    return Ints(bits) < 0 ? 31 + Ints{} : exponent;
}

// Runs of blocks, less the finished ones at their ends. Those that have no others come back empty.
SPLAT_FN Span<Ints> trimmed(Span<Ints> run, Unfinished unfinished) {
    Bits ones = ~Bits{};
    Bits touched = unfinished & ones << (Bits(run.low) / 2 & 31) & ones >> (Bits(kBlocks - run.high) / 2 & 31);
    Ints low = 2 * highest_bit(touched & -touched), high = 2 * highest_bit(touched & ~(touched >> 1)) + 2;
    return {low > run.low ? low : run.low, high < run.high ? high : run.high};
}

}  // namespace

Batch::Batch(const Tiling& tiling, int tile, int at, int end, bool to_trace)
    : indices(tiling.indices + at), count(std::min(kBatch, end - at)) {
    float left = tiling.left(tile), top = tiling.top(tile);
    for (int i = 0; i < count; i += kLanes) {
        Footprint<Floats> f = footprint_of(read_columns<kFootprintFloats>([&](int lane) SPLAT_INLINE {
            return tiling.footprints + int64_t(indices[std::min(i + lane, count - 1)]) * kFootprintFloats;
        }));
        f.x -= left, f.y -= top;
        if (to_trace) turned[i / kLanes] = transposed(Outline<Floats>(f));
        Floats across = kToBinary * f.inverse_width, leaning = -f.shear * across, down = kToBinary * f.inverse_height;
        store(x + i, f.x - 0.5f);
        store(y + i, f.y - 0.5f);
        store(u_x + i, across);
        store(u_y + i, leaning);
        store(v_y + i, down);
        store(by_u + i, -2.0f * kBlockHeight * leaning);
        store(by_v + i, -2.0f * kBlockHeight * down);
        store(headroom + i, (kToBinary * f.reach) * (kToBinary * f.reach));
        store(half_curvature + i, float(-kBlockHeight * kBlockHeight) * (leaning * leaning + down * down));
    }
    for (int i = 0; i < count; i += kLanes) {
        Floats curvature = 2.0f * load(half_curvature + i);
        store(bend + i, exponential(0.69314718056f * curvature));
        store(bend_less_one + i, power_of_two_less_one(curvature));
    }
}

int Batch::trace(int column, int blocks, Unfinished unfinished, Runs& runs) const {
    float left = column * kColumnWidth;
    bool some_finished = ~unfinished << (32 - divide_up(blocks, 2));
    int kept = 0;
    Ints lengths = {};
    for (int i = 0; i < count; i += kLanes) {
        Span<Floats> pixels = turned[i / kLanes].columns_between(left + 0.49f, left + (kColumnWidth - 0.49f));
        Span<Floats> span = cells(pixels, kBlockHeight, blocks);
        Span<Ints> run = {truncate(span.low), truncate(span.high)};
        if (some_finished) run = trimmed(run, unfinished);
        Ints entries = lane_numbers() + i;
        Ints packed = entries | Ints(Bits(run.low) << 8 | Bits(run.high) << 16);  // little-endian Runs
        auto is_run = (run.low < run.high) & (entries < count);
        kept += store_nonzero(runs.each + kept, is_run ? packed : Ints{});
        lengths += is_run ? run.high - run.low : Ints{};
    }
    runs.count = kept;
    return int(sum(__builtin_convertvector(lengths, Floats)));
}

}  // namespace splat
