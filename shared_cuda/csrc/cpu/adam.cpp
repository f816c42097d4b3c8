#include "adam.h"

#include "threads.h"

void splat::adam(Context& context, int64_t size, int period, float* values, const Sink& sink, const AdamStep& step) {
    if (sink.rate == sink.leading_rate) period = 1;
    if (size <= 0 || period <= 0) return;
    std::vector<float> rates(period * divide_up(std::min<int64_t>(size, 4096), period));
    fill_rates(sink, period, rates.data(), int(rates.size()));
    parallel_ranges(context, size, rates.size(), [&](int64_t at, int64_t end) {
        adam_run(step, int(end - at), rates.data(), sink.gradient + at, values + at, sink.mean + at, sink.square + at);
    });
}
