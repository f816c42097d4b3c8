// L1, SSIM and their gradient in one pass. A row is treated as 3 * width values with the window's taps three apart,
// so channels need no separating. A task walks down a strip of columns, kLanes rows at a time. It blurs down with a
// column in each lane and across with a row in each lane, so that every tap is a whole vector that outputs share.
#include <array>
#include <memory>
#include <numeric>

#include "prefetch_queue.h"
#include "threads.h"
#include "transpose.h"
// The lane type comes before the maths.
#include "../math/ssim.h"

namespace splat {
namespace {

constexpr int kSpan = kWindow - 1;  // rows that a window adds
constexpr int kHalo = 3 * kSpan;    // values that it adds to a row
constexpr int kLead = 32;           // kHalo in whole vectors
constexpr int kStrip = 400;         // values per strip, at most
constexpr int kPadded = kStrip + 80;  // Bands that lay whole pages apart would fight for places in the cache.
constexpr int kRun = 8;             // outputs of a blur across that share their taps

// kLanes rows. Vector i + r holds the values from i on of row r, where i is a multiple of kLanes.
// Turned, vector i holds value i of each row.
using Band = Floats[kPadded];

// Calls write(j, the blur of read(j) ... read(j + kSpan)) for j below Count.
template <int Count, class Read, class Write>
SPLAT_FN void blur(const Read& read, const Write& write) {
    Floats taps[Count + kSpan];
    SPLAT_UNROLL
    for (int t = 0; t < kSpan; ++t) taps[t] = read(t);
    SPLAT_UNROLL
    for (int j = 0; j < Count; ++j) {
        taps[j + kSpan] = read(j + kSpan);
        Floats total = window_weight(0) * (taps[j] + taps[j + kSpan]);
        SPLAT_UNROLL
        for (int t = 1; t < kSpan / 2; ++t) total += window_weight(t) * (taps[j + t] + taps[j + kSpan - t]);
        write(j, total + window_weight(kSpan / 2) * taps[j + kSpan / 2]);
    }
}

// In place, on a turned band: each of the first `size` values becomes the blur of the window that starts with it.
void blur_across(Floats* values, int size, PrefetchQueue& queue) {
    PrefetchQueue::Worker prefetches(queue);
    for (Floats* run = values; run < values + size; run += 3 * kRun) {
        for (Floats* first = run; first < run + 3; ++first) {
            prefetches.run<2>();
            blur<kRun>([&](int t) SPLAT_INLINE { return first[3 * t]; },
                       [&](int j, Floats total) SPLAT_INLINE { first[3 * j] = total; });
        }
    }
}

// Either way. `from` may be `to`.
void turn(const Floats* from, Floats* to, int size) {
    for (int i = 0; i < size; i += kLanes) {
        auto turned = read_columns<kLanes>(rows_at<kLanes>(reinterpret_cast<const float*>(from + i)));
        SPLAT_UNROLL
        for (int r = 0; r < kLanes; ++r) to[i + r] = turned[r];
    }
}

// The newest band, and the kSpan rows above it.
class Ring {
    static constexpr int kBands = 1 + divide_up(kSpan, kLanes);
    Band bands[kBands] = {};
    int turns = 0;

public:
    struct Rows {
        const Floats* bands[kBands];

        // The values from i on of a row, which counts from the oldest.
        SPLAT_FN Floats operator()(int i, int row) const {
            row += (kBands - 1) * kLanes - kSpan;
            return bands[row / kLanes][i + row % kLanes];
        }
    };

    Floats* advance() { return bands[turns++ % kBands]; }

    Rows rows() const {
        Rows found;
        for (int age = 0; age < kBands; ++age) found.bands[age] = bands[(turns + age) % kBands];
        return found;
    }
};

// `read(i, row)` is as a ring's.
template <class Read>
void blur_down(Read read, Floats* to, int size) {
    for (int i = 0; i < size; i += kLanes) {
        blur<kLanes>([&](int t) SPLAT_INLINE { return read(i, t); },
                     [&](int j, Floats total) SPLAT_INLINE { to[i + j] = total; });
    }
}

// Values [left, right) of rows [top, bottom). A window is named by its first row and value. Bands of inputs and of
// windows start kLead before `left`.
class Strip {
public:
    std::array<double, 3> sums = {};

    Strip(const Comparison& c, float* gradient, int left, int right, int top, int bottom)
        : c(c), gradient(gradient), left(left), size(right - left), top(top), bottom(bottom),
          first_value(std::max(0, kLead - left)),
          end_value(std::min(kLead + size + kHalo, 3 * c.width - left + kLead)) {
        for (int i = 0; i < kPadded; ++i) counted[i] = i >= kLead && i < kLead + size;
    }

    void run() {
        // A row has the same place in its band wherever the strip starts, and so rounds alike.
        for (int row = std::max(0, top - kSpan) / kLanes * kLanes; row < bottom + kSpan; row += kLanes) {
            Floats *x_band = xs.advance(), *y_band = ys.advance();
            for (int r = 0; r < kLanes; ++r) read_row(row + r, x_band + r, y_band + r);
            expect(row);
            blur_statistics();
            score_windows(row - kSpan);
            if (gradient) write_gradient(row - kSpan);
        }
    }

private:
    bool owns(int row) const { return row >= top && row < bottom; }
    int64_t start(int row) const { return int64_t(row) * 3 * c.width + left - kLead; }

    // Of so many values, from this one of the picture on.
    Ints unmasked(int64_t value, int count) const {
        Ints flags = {};
        for (int lane = 0; lane < count; ++lane) flags[lane] = c.mask[(value + lane) / 3];
        return flags;
    }

    // The processor does not foresee a walk down a picture.
    void expect(int row) {
        prefetches.drop_above(0);
        for (int next = row + kLanes; next < std::min(c.height, row + 2 * kLanes); ++next) {
            int64_t at = start(next) + first_value, count = end_value - first_value;
            prefetches.add(c.image + at, count);
            c.target ? prefetches.add(c.target + at, count) : prefetches.add(c.target_bytes + at, count);
        }
        for (int due = row - kSpan; gradient && due < row - kSpan + kLanes; ++due) {
            if (owns(due)) prefetches.add(gradient + start(due) + kLead, size);
        }
    }

    void read_row(int row, Floats* x_band, Floats* y_band) {
        if (row >= c.height) return;
        int64_t at = start(row);
        Floats absolute_sum = {}, square_sum = {};
        auto take = [&](int i, Floats found, Floats wanted) SPLAT_INLINE {
            x_band[i] = found, y_band[i] = wanted;
            Floats difference = (found - wanted) * load(counted + i);
            absolute_sum += absolute(difference);
            square_sum += difference * difference;
        };
        const Comparison c = this->c;  // which no store can alias
        for (int i = 0, from = first_value, to = end_value; i < to; i += kLanes) {
            if (i >= from && i + kLanes <= to) {
                int64_t value = at + i;
                Floats found = load(c.image + value);
                Floats wanted = c.target ? load(c.target + value) : load(c.target_bytes + value) * (1.0f / 255.0f);
                take(i, c.mask ? (unmasked(value, kLanes) ? found : wanted) : found, wanted);
                continue;
            }
            Floats found = {}, wanted = {};
            for (int lane = std::max(0, from - i); lane < std::min(kLanes, to - i); ++lane) {
                int64_t value = at + i + lane;
                wanted[lane] = c.target ? c.target[value] : c.target_bytes[value] * (1.0f / 255.0f);
                found[lane] = !c.mask || c.mask[value / 3] ? c.image[value] : wanted[lane];
            }
            take(i, found, wanted);
        }
        if (owns(row)) sums[0] += sum(absolute_sum), sums[1] += sum(square_sum);
    }

    void blur_statistics() {
        for_each_constant(std::make_integer_sequence<int, kStatistics>{}, [&](auto s) {
            auto read = [s, x = xs.rows(), y = ys.rows()](int i, int row) SPLAT_INLINE {
                Floats values[kStatistics];
                pixel_statistics(x(i, row), y(i, row), values);
                return values[s];
            };
            blur_down(read, work[s], end_value);
            turn(work[s], work[s], end_value);
            blur_across(work[s], end_value - kHalo, prefetches);
        });
    }

    // Leaves the slopes in the place of the statistics.
    void score_windows(int first_row) {
        Floats rows = from_lanes([&](int lane) { return float(first_row + lane); }), total = {};
        auto fits = (rows >= 0.0f) & (rows < float(c.height - kSpan));
        int from = first_value, to = std::max(from, end_value - kHalo);
        for (int i = from; i < to; ++i) {
            Floats values[kStatistics], window_slopes[kSlopes];
            for (int s = 0; s < kStatistics; ++s) values[s] = work[s][i];
            total += window_ssim(values, window_slopes) * counted[i];
            for (int s = 0; s < kSlopes; ++s) work[s][i] = fits ? window_slopes[s] : Floats{};
        }
        for (int s = 0; s < kSlopes; ++s) {
            std::fill(work[s], work[s] + from, Floats{});
            std::fill(work[s] + to, work[s] + kLead + size, Floats{});
        }
        for (int r = 0; r < kLanes; ++r) sums[2] += fits[r] && owns(first_row + r) ? total[r] : 0.0f;
    }

    void write_gradient(int first_row) {
        int from = std::max(0, top - first_row), to = std::min(kLanes, bottom - first_row);
        for (int s = 0; s < kSlopes; ++s) {
            Floats* reaching = work[s] + kLead - kHalo;  // the first window that holds the value at `left`
            blur_across(reaching, size, prefetches);
            turn(reaching, slopes[s].advance(), size);
            if (from < to) blur_down(slopes[s].rows(), work[s], size);
        }
        Ring::Rows x = xs.rows(), y = ys.rows();
        const Comparison c = this->c;  // which no store can alias
        for (int r = from; r < to; ++r) {
            int64_t at = start(first_row + r) + kLead;
            float* row = gradient + at;
            for (int i = 0, end = size; i < end; i += kLanes) {
                Floats values[kSlopes];
                for (int s = 0; s < kSlopes; ++s) values[s] = work[s][i + r];
                Floats found = pixel_gradient(x(kLead + i, r), y(kLead + i, r), values, c);
                if (c.mask) found = unmasked(at + i, std::min(kLanes, end - i)) ? found : Floats{};
                if (i + kLanes <= end) store(row + i, found);
                else for (int lane = 0; lane < end - i; ++lane) row[i + lane] = found[lane];
            }
        }
    }

    const Comparison c;
    float* const gradient;
    const int left, size, top, bottom;
    const int first_value, end_value;  // of a band's inputs that lie in the picture
    alignas(64) float counted[kPadded];  // 1 where this strip sums
    PrefetchQueue prefetches;
    Ring xs, ys, slopes[kSlopes];
    Band work[kStatistics] = {};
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
