// A Gaussian's alpha down a run of blocks. Its logarithm is a parabola, so from block to block alpha grows by a
// factor that itself changes by a constant factor: two multiply-adds take the place of an exponential.
#pragma once

#include "tiling.h"
// The lane type comes before the maths.
#include "../math/blend.h"

namespace splat {

// A block that touches an outline holds no alpha below 2^-190, as no projected Gaussian is thinner than its
// dilation. Times this, such a lane is still a normal float, and can grow back.
constexpr float kRaised = 0x1p120f;

// Transmittance is held in this unit, so that one comparison finds faint Gaussians and finished pixels.
constexpr float kClear = kMinAlpha / kMinTransmittance;

struct Start {
    Floats raised, growth;  // alpha times kRaised, and the share of itself that it gains by the next block
};

struct Walk : Start {
    float bend, bend_less_one;  // the factor of 1 + growth

    // Alpha at this block, as in Stencil::at. It then moves on to the next.
    SPLAT_FN Floats step(Floats transmittance) {
        Floats alpha = raised * (1.0f / kRaised);
        raised += raised * growth;
        growth = growth * bend + bend_less_one;
        return minimum(transmittance, alpha) > kMinAlpha ? alpha : Floats{};
    }
};

// A bit for each two blocks of a column, set unless all their pixels are finished.
using Unfinished = uint32_t;

// Up to kBatch consecutive entries of a tile's list, made ready for its columns.
class Batch {
public:
    const int32_t* const indices;
    const int count;

    // From `at` in the tiling's indices, and short of `end`. `to_trace` says whether `trace` will be called.
    Batch(const Tiling&, int tile, int at, int end, bool to_trace);

    // Finds the runs in a column of so many blocks, less the finished blocks at their ends.
    // Returns how many blocks the runs hold.
    int trace(int column, int blocks, Unfinished, Runs&) const;

    // Calls visit(run, walk) for each run. Walks are begun ahead of their turn: their exponentials take long, and so
    // keep the processor busy while it waits for pixels or recovers from a run's unforeseen end.
    template <class Visit>
    SPLAT_FN void for_each_walk(int column, const Runs& runs, const Visit& visit) const {
        if (!runs.count) return;
        Floats columns = lane_columns(column);
        const Run *run = runs.each, *last = run + runs.count - 1;
        Start next = powers(exponents(columns, *run));
        Start after_next = exponents(columns, *std::min(run + 1, last));
        do {
            Walk walk = {next, bend[run->entry], bend_less_one[run->entry]};
            next = powers(after_next);
            after_next = exponents(columns, *std::min(run + 2, last));
            visit(*run, walk);
        } while (run++ != last);
    }

    // Alpha at one block, without a walk. It rounds differently.
    SPLAT_FN Floats alpha(int entry, Floats columns, int block, Floats transmittance) const {
        auto [u, v] = place(entry, columns, block);
        Floats exponent = (headroom[entry] - v * v) - u * u;
        Floats alpha = scaled_power_of_two(exponent, kMinAlpha);
        return minimum(transmittance - kMinAlpha, exponent) > 0.0f ? alpha : Floats{};
    }

    // The x of a column's lanes.
    static SPLAT_FN Floats lane_columns(int column) {
        return from_lanes([](int lane) { return float(lane % kColumnWidth); }) + float(column * kColumnWidth);
    }

    // The moments of blend.h but for the absgrad, from running sums down the run: `sums[0]` adds up the gradient of
    // log(alpha), and before each block each further sum adds the one before it.
    SPLAT_FN void moments(Floats columns, Run run, const Floats* sums, Floats* moments) const {
        // Weighted by the number of blocks from the run's last, and by its square.
        Floats plain = sums[0], once = sums[1], twice = 2.0f * sums[2] + once;
        float du = kBlockHeight * u_y[run.entry], dv = kBlockHeight * v_y[run.entry];
        auto [u, v] = place(run.entry, columns, run.end - 1);
        moments[kOne] = plain;
        moments[kU] = u * plain - du * once;
        moments[kV] = v * plain - dv * once;
        Floats u_once = u * once - du * twice;
        moments[kUU] = u * moments[kU] - du * u_once;
        moments[kUV] = v * moments[kU] - dv * u_once;
        moments[kVV] = v * moments[kV] - dv * (v * once - dv * twice);
    }

private:
    // The y of each block's lanes.
    static constexpr struct alignas(64) Rows {
        float each[kBlocks][kLanes];
    } kRows = [] {
        Rows rows = {};
        for (int i = 0; i < kBlocks * kLanes; ++i) rows.each[i / kLanes][i % kLanes] = float(i / kColumnWidth);
        return rows;
    }();

    // At a run's first block: log2 of alpha / kMinAlpha, and how much that gains by the next block.
    SPLAT_FN Start exponents(Floats columns, Run run) const {
        int entry = run.entry;
        auto [u, v] = place(entry, columns, run.first);
        return {(headroom[entry] - v * v) - u * u, (half_curvature[entry] + by_v[entry] * v) + by_u[entry] * u};
    }

    static SPLAT_FN Start powers(Start exponents) {
        Floats raised = scaled_power_of_two(exponents.raised, kMinAlpha * kRaised);
        return {exponents.raised > -230.0f ? raised : Floats{}, power_of_two_less_one(exponents.growth)};
    }

    // A block's u and v.
    SPLAT_FN std::array<Floats, 2> place(int entry, Floats columns, int block) const {
        Floats dy = load(kRows.each[block]) - y[entry];
        return {u_x[entry] * (columns - x[entry]) + u_y[entry] * dy, v_y[entry] * dy};
    }

    // As in Stencil. x and y count from the centre of the tile's first pixel.
    alignas(64) float x[kBatch], y[kBatch], u_x[kBatch], u_y[kBatch], v_y[kBatch], headroom[kBatch];
    // From a block to the next, log2(alpha) grows by half_curvature + by_u * u + by_v * v.
    alignas(64) float half_curvature[kBatch], by_u[kBatch], by_v[kBatch], bend[kBatch], bend_less_one[kBatch];
    Outline<Floats> turned[kBatch / kLanes];  // with x and y exchanged, and from the tile's corner
};

}  // namespace splat
