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

}  // namespace

Batch::Batch(const Tiling& tiling, int tile, int at, int end, bool traced)
    : indices(tiling.indices + at), count(std::min(kBatch, end - at)) {
    float left = tiling.left(tile), top = tiling.top(tile);
    for (int i = 0; i < count; i += kLanes) {
        Footprint<Floats> f = footprint_of(read_columns<kFootprintFloats>([&](int lane) SPLAT_INLINE {
            return tiling.footprints + int64_t(indices[std::min(i + lane, count - 1)]) * kFootprintFloats;
        }));
        f.x -= left, f.y -= top;
        if (traced) turned[i / kLanes] = transposed(Outline<Floats>(f));
        Floats across = kToBinary * f.inverse_width, leaning = -f.shear * across, down = kToBinary * f.inverse_height;
        store(x + i, f.x - 0.5f);
        store(y + i, f.y - 0.5f);
        store(u_x + i, across);
        store(u_y + i, leaning);
        store(v_y + i, down);
        store(headroom + i, (kToBinary * f.reach) * (kToBinary * f.reach));
        store(half_curvature + i, float(-kBlockHeight * kBlockHeight) * (leaning * leaning + down * down));
    }
    for (int i = 0; i < count; i += kLanes) {
        Floats curvature = 2.0f * load(half_curvature + i);
        store(bend + i, exponential(0.69314718056f * curvature));
        store(bend_less_one + i, power_of_two_less_one(curvature));
    }
}

void Batch::trace(int column, int blocks, uint64_t unfinished, Runs& runs) const {
    float left = column * kColumnWidth;
    alignas(64) uint32_t found[kBatch];  // little-endian Runs, or zero
    for (int i = 0; i < count; i += kLanes) {
        Span<Floats> pixels = turned[i / kLanes].columns_between(left + 0.49f, left + (kColumnWidth - 0.49f));
        Span<Floats> span = cells(pixels, kBlockHeight, blocks);
        Ints first = truncate(span.low), end = truncate(span.high);
        Ints packed = ((lane_numbers() + i) | first << 8 | end << 16) & (first < end);
        std::memcpy(found + i, &packed, sizeof packed);
    }
    int kept = 0;
#pragma GCC unroll 4
    for (int i = 0, end = count; i < end; ++i) {
        uint32_t packed = found[i];
        std::memcpy(runs.each + kept, &packed, sizeof packed);
        kept += packed != 0;
    }
    if (~unfinished << (kBlocks - blocks)) {
        for (int i = 0, end = std::exchange(kept, 0); i < end; ++i) {
            Run run = runs.each[i];
            uint64_t touched = unfinished & (~uint64_t(0) << run.first) & (~uint64_t(0) >> (kBlocks - run.end));
            runs.each[kept] = {run.entry, uint8_t(__builtin_ctzll(touched | uint64_t(1) << 63)),
                               uint8_t(64 - __builtin_clzll(touched | 1))};
            kept += touched != 0;
        }
    }
    runs.count = kept;
}

// Three short loops, as the processor would not overlap the turns of a long one.
void Batch::start(int column, const Runs& runs, Start* starts) const {
    Floats columns = lane_columns(column);
    int size = runs.count;
    for (int i = 0; i < size; ++i) {
        int entry = runs.each[i].entry;
        auto [u, v] = place(entry, columns, runs.each[i].first);
        starts[i] = {(headroom[entry] - v * v) - u * u,
                     half_curvature[entry] - 2.0f * kBlockHeight * (u_y[entry] * u + v_y[entry] * v)};
    }
    for (Start* start = starts; start != starts + size; ++start)
        start->raised = start->raised > -230.0f ? scaled_power_of_two(start->raised, kMinAlpha * kRaised) : Floats{};
    for (Start* start = starts; start != starts + size; ++start) start->growth = power_of_two_less_one(start->growth);
}

}  // namespace splat
