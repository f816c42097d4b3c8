// L1, SSIM and their gradient in one pass. A row is treated as 3 * width values with the window's taps
// three apart, so channels need no separating. A task walks down a strip of columns and keeps the last rows
// of what it blurs in rings that fit the cache. Blurs go down first, and then across as their results are used.
#include <array>
#include <memory>
#include <numeric>

#include "threads.h"
// The lane type comes before the maths.
#include "../math/ssim.h"

namespace splat {
namespace {

constexpr int kSpan = kWindow - 1;  // rows that a window adds
constexpr int kHalo = 3 * kSpan;    // values that it adds to a row
constexpr int kStrip = 400;         // values per strip, at most
constexpr int kPadded = kStrip + 80;
constexpr int kBatch = 4;           // rows blurred down at once, which share their loads
constexpr int kRing = kSpan + kBatch;

struct alignas(64) Line {
    float at[kPadded];
};

SPLAT_FN Floats blur_across(const Line& line, int i) {
    const float* taps = line.at + i;
    Floats total = window_weight(kSpan / 2) * load(taps + kHalo / 2);
    SPLAT_UNROLL
    for (int t = 0; t < kSpan / 2; ++t) total += window_weight(t) * (load(taps + 3 * t) + load(taps + kHalo - 3 * t));
    return total;
}

// to[j] is the blur of the ring's rows oldest + j ... oldest + j + kSpan.
SPLAT_FN void blur_down(const Line* ring, int oldest, Line* to, int size) {
    const float* rows[kRing];
    for (int r = 0; r < kRing; ++r) rows[r] = ring[(oldest + r) % kRing].at;
    for (int i = 0; i < size; i += kLanes) {
        Floats values[kRing], totals[kBatch] = {};
        SPLAT_UNROLL
        for (int r = 0; r < kRing; ++r) values[r] = load(rows[r] + i);
        SPLAT_UNROLL
        for (int t = 0; t <= kSpan / 2; ++t) {
            SPLAT_UNROLL
            for (int j = 0; j < kBatch; ++j) {
                Floats taps = t < kSpan / 2 ? values[j + t] + values[j + kSpan - t] : values[j + t];
                totals[j] = t ? totals[j] + window_weight(t) * taps : window_weight(t) * taps;
            }
        }
        for (int j = 0; j < kBatch; ++j) store(to[j].at + i, totals[j]);
    }
}

// Values [left, right) of rows [top, bottom). A window is named by its first row and value. Lines of inputs
// and of windows start kHalo before `left`.
class Strip {
public:
    std::array<double, 3> sums = {};

    Strip(const Comparison& c, float* gradient, int left, int right, int top, int bottom)
        : c(c), gradient(gradient), left(left), size(right - left), top(top), bottom(bottom) {
        for (int i = 0; i < kPadded; ++i) {
            int window = left - kHalo + i;
            inside.at[i] = window >= 0 && window < 3 * c.width - kHalo;
            counted.at[i] = window >= left && window < right;
        }
    }

    void run() {
        for (int row = top - kSpan; row < bottom + kSpan; row += kBatch) {
            for (int j = 0; j < kBatch; ++j) prefetch(row + j + 2), read_row(row + j);
            int window_row = row - kSpan;
            if (window_row + kBatch <= top - kSpan) continue;
            for (int s = 0; s < kStatistics; ++s)
                blur_down(statistics[s], slot(window_row), blurred[s], size + 2 * kHalo);
            for (int j = 0; j < kBatch; ++j) score_windows(window_row + j, j);
            if (!gradient || window_row + kBatch <= top) continue;
            for (int s = 0; s < kSlopes; ++s) blur_down(slopes[s], slot(window_row - kSpan), blurred[s], size + kHalo);
            for (int j = 0; j < kBatch; ++j) write_gradient(window_row + j, j);
        }
    }

private:
    static int slot(int row) { return (row + 4 * kRing) % kRing; }
    bool owns(int row) const { return row >= top && row < bottom; }

    // The processor does not foresee a walk down a picture.
    void prefetch(int row) const {
        if (row < 0 || row >= c.height) return;
        int64_t start = int64_t(row) * 3 * c.width;
        for (int64_t i = start + std::max(0, left - kHalo), end = start + std::min(3 * c.width, left + size + kHalo);
             i < end; i += 16) {
            __builtin_prefetch(c.image + i, 0, 2);
            __builtin_prefetch(c.target ? static_cast<const void*>(c.target + i) : c.target_bytes + i, 0, 2);
            if (gradient) __builtin_prefetch(gradient + i, 0, 2);
        }
    }

    void read_row(int row) {
        float *__restrict x = statistics[kX][slot(row)].at, *__restrict y = statistics[kY][slot(row)].at;
        if (row >= 0 && row < c.height) {
            int from = std::max(0, kHalo - left), to = std::min(size + 2 * kHalo, 3 * c.width - left + kHalo);
            int64_t start = int64_t(row) * 3 * c.width + left - kHalo;
            std::copy(c.image + (start + from), c.image + (start + to), x + from);
            if (c.target) std::copy(c.target + (start + from), c.target + (start + to), y + from);
            if (const uint8_t* bytes = c.target_bytes) {
                for (int i = from; i < to; ++i) y[i] = bytes[start + i] * (1.0f / 255.0f);
            }
            for (int i = from; c.mask && i < to; ++i) x[i] = c.mask[(start + i) / 3] ? x[i] : y[i];
        }
        Floats absolute_sum = {}, square_sum = {};
        for (int i = 0, end = size + 2 * kHalo, at = slot(row); i < end; i += kLanes) {
            Floats values[kStatistics];
            pixel_statistics(load(x + i), load(y + i), values);
            for (int s : {kSquares, kProduct}) store(statistics[s][at].at + i, values[s]);
            Floats difference = (values[kX] - values[kY]) * load(counted.at + i);
            absolute_sum += absolute(difference);
            square_sum += difference * difference;
        }
        if (owns(row)) sums[0] += sum(absolute_sum), sums[1] += sum(square_sum);
    }

    void score_windows(int row, int j) {
        bool fits = row >= 0 && row < c.height - kSpan;
        Floats total = {};
        for (int i = 0, end = size + kHalo, at = slot(row); i < end; i += kLanes) {
            Floats values[kStatistics], window_slopes[kSlopes];
            SPLAT_UNROLL
            for (int s = 0; s < kStatistics; ++s) values[s] = blur_across(blurred[s][j], i);
            Floats ssim = window_ssim(values, window_slopes);
            auto valid = load(inside.at + i) > (fits ? 0.0f : 1.0f);
            total += (valid ? ssim : Floats{}) * load(counted.at + i);
            for (int s = 0; s < kSlopes; ++s) store(slopes[s][at].at + i, valid ? window_slopes[s] : Floats{});
        }
        if (owns(row)) sums[2] += sum(total);
    }

    void write_gradient(int row, int j) {
        if (!owns(row)) return;
        int64_t start = int64_t(row) * 3 * c.width + left;
        const float *x = statistics[kX][slot(row)].at + kHalo, *y = statistics[kY][slot(row)].at + kHalo;
        float *to = gradient + start, l1_factor = c.l1_factor, ssim_factor = c.ssim_factor;
        for (int i = 0, end = size; i < end; i += kLanes) {
            Floats values[kSlopes];
            SPLAT_UNROLL
            for (int s = 0; s < kSlopes; ++s) values[s] = blur_across(blurred[s][j], i);
            Floats found = pixel_gradient(load(x + i), load(y + i), values, l1_factor, ssim_factor);
            if (i + kLanes <= end) store(to + i, found);
            else for (int lane = 0; lane < end - i; ++lane) to[i + lane] = found[lane];
        }
        for (int i = 0; c.mask && i < size; ++i) to[i] *= c.mask[(start + i) / 3];
    }

    const Comparison c;
    float* const gradient;
    const int left, size, top, bottom;
    Line inside, counted;  // 1 where a window fits the picture's width; 1 where this strip sums
    Line statistics[kStatistics][kRing] = {}, slopes[kSlopes][kRing] = {};
    Line blurred[kStatistics][kBatch] = {};
};

}  // namespace

void compare(Context& context, const Comparison& c, float* sums, float* gradient) {
    int values = 3 * c.width;
    // The sums are rounded strip by strip, so the strips must not depend on the threads. An even number suits most.
    int strips = values < kStrip / 2 ? 1 : 2 * int(divide_up(values, 2 * kStrip));
    int width = std::max<int>(1, divide_up(values, strips));
    strips = divide_up(values, width);
    int height = std::max<int>(64, divide_up(c.height, context.threads / std::gcd(context.threads, strips)));
    std::vector<std::array<double, 3>> parts(strips * divide_up(c.height, height));
    parallel_for(context, parts.size(), [&](int part) {
        int left = part % strips * width, top = part / strips * height;
        auto strip = std::make_unique<Strip>(c, gradient, left, std::min(values, left + width), top,
                                             std::min(c.height, top + height));
        strip->run();
        parts[part] = strip->sums;
    });
    for (int i = 0; i < 3; ++i) {
        double total = 0;
        for (const auto& part : parts) total += part[i];
        sums[i] = float(total);
    }
}

}  // namespace splat
