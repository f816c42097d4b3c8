// L1, SSIM and their gradient in one kernel, with nothing but the gradient written to memory. A row is treated as
// 3 * width values with the window's taps three apart. A block walks down a strip, a column of values to a thread.
// Blurs down a column run in registers, and blurs along a row go through one line of shared memory.
#include "../math/ssim.h"
#include "launch.h"
#include "warp.h"

namespace splat {
namespace {

constexpr int kBlock = 256;
constexpr int kSpan = kWindow - 1;  // rows that a window adds
constexpr int kHalo = 3 * kSpan;    // values that it adds to a row
constexpr int kStripWidth = kBlock - 2 * kHalo, kStripHeight = 64;

// Takes a column's values one by one, and returns the blur of the last kWindow.
struct RunningBlur {
    float partial[kSpan] = {};

    SPLAT_FN float push(float value) {
        float blurred = partial[0] + window_weight(kSpan) * value;
        SPLAT_UNROLL
        for (int t = 1; t < kSpan; ++t) partial[t - 1] = partial[t] + window_weight(kSpan - t) * value;
        partial[kSpan - 1] = window_weight(0) * value;
        return blurred;
    }
};

SPLAT_FN float blur_across(const float* first) {
    float total = 0.0f;
    SPLAT_UNROLL
    for (int t = 0; t < kWindow; ++t) total += window_weight(t) * first[3 * t];
    return total;
}

// One value of both pictures as it was loaded, so that nothing waits for the loads until it is used.
struct Value {
    float image = 0.0f, target = 0.0f;
    uint32_t target_byte = 0, shown = 1;

    SPLAT_FN Value(const Comparison& c, int row, int column) {
        if (row < 0 || row >= c.height || column < 0 || column >= 3 * c.width) return;
        int64_t pixels = int64_t(row) * c.width, at = 3 * pixels + column;
        image = c.image[at];
        if (c.target) target = c.target[at];
        else target_byte = c.target_bytes[at];
        if (c.mask) shown = reinterpret_cast<const uint8_t*>(c.mask)[pixels + column / 3];
    }

    SPLAT_FN float y() const { return target + float(target_byte) * (1.0f / 255.0f); }
    SPLAT_FN float x() const { return shown ? image : y(); }
};

struct Lines {
    float statistics[kStatistics][kBlock], slopes[kSlopes][kBlock];
};

// A window is named by its first row and value, so both it and the gradient trail the input by kSpan rows.
__global__ void __launch_bounds__(kBlock, 2) compare_strips(Comparison c, int strips, float* sums, float* gradient) {
    SPLAT_SHARED(Lines, lines);
    int thread = threadIdx.x, column = int(blockIdx.x) % strips * kStripWidth - kHalo + thread;
    int top = int(blockIdx.x) / strips * kStripHeight, bottom = min(c.height, top + kStripHeight);
    bool has_window = thread < kBlock - kHalo && column >= 0 && column < 3 * c.width - kHalo;
    bool owns_column = thread >= kHalo && thread < kBlock - kHalo && column < 3 * c.width;
    RunningBlur statistics_down[kStatistics], slopes_down[kSlopes];
    float totals[3] = {};

    Value next(c, top - kSpan, column);
    for (int row = top - kSpan; row < bottom + kSpan; ++row) {
        float statistics[kStatistics];
        pixel_statistics(next.x(), next.y(), statistics);
        next = Value(c, row + 1, column);
        if (owns_column && row >= top && row < bottom) {
            float difference = statistics[kX] - statistics[kY];
            totals[0] += absolute(difference);
            totals[1] += difference * difference;
        }
        SPLAT_UNROLL
        for (int s = 0; s < kStatistics; ++s) lines.statistics[s][thread] = statistics_down[s].push(statistics[s]);
        if (row < top) continue;

        int trailing = row - kSpan;
        bool owned = owns_column && trailing >= top;
        Value own(c, owned && gradient ? trailing : -1, column);
        __syncthreads();
        float slopes[kSlopes] = {};
        if (has_window && trailing >= 0 && row < c.height) {
            SPLAT_UNROLL
            for (int s = 0; s < kStatistics; ++s) statistics[s] = blur_across(&lines.statistics[s][thread]);
            float ssim = window_ssim(statistics, slopes);
            if (owned) totals[2] += ssim;
        }
        SPLAT_UNROLL
        for (int s = 0; s < kSlopes; ++s) lines.slopes[s][thread] = slopes_down[s].push(slopes[s]);
        __syncthreads();
        if (owned && gradient) {
            SPLAT_UNROLL
            for (int s = 0; s < kSlopes; ++s) slopes[s] = blur_across(&lines.slopes[s][thread - kHalo]);
            float slope = pixel_gradient(own.x(), own.y(), slopes, c);
            gradient[int64_t(trailing) * 3 * c.width + column] = own.shown ? slope : 0.0f;
        }
    }
    float total = sum_per_lane(totals);
    if (lane_index() < 3) atomicAdd(sums + lane_index(), total);
}

}  // namespace

void compare(Context& context, const Comparison& c, float* sums, float* gradient) {
    int strips = int(divide_up(3 * c.width, kStripWidth));
    clear(context, sums, 3);
    launch(context, compare_strips, strips * divide_up(c.height, kStripHeight) * kBlock, kBlock, c, strips, sums, gradient);
}

}  // namespace splat
