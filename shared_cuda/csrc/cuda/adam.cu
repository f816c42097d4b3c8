// Adam for a gradient that is in memory.
#include "../math/adam.h"
#include "access.h"
#include "warp.h"

namespace splat {
namespace {

constexpr int kBlock = 256;

// Steps the values from `begin` to `end`, Size of them to a thread.
template <int Size>
__global__ void __launch_bounds__(kBlock)
    step_values(int64_t begin, int64_t end, int period, float* parameter, Sink sink, AdamStep step) {
    using Values = Run<Size, Size == 4>;
    int64_t at = begin + thread_index() * Size;
    if (at >= end) return;
    Values gradient = Values::load(sink.gradient + at), values = Values::load(parameter + at);
    Values mean = Values::load(sink.mean + at), square = Values::load(sink.square + at);
    int place = int(at % period);
    SPLAT_UNROLL
    for (int i = 0; i < Size; ++i) {
        adam_update(step, place ? sink.rate : sink.leading_rate, gradient.at[i], values.at[i], mean.at[i], square.at[i]);
        place = place + 1 < period ? place + 1 : 0;
    }
    values.store(parameter + at);
    mean.store(sink.mean + at);
    square.store(sink.square + at);
}

}  // namespace

void adam(Context& context, int64_t size, int period, float* values, const Sink& sink, const AdamStep& step) {
    int64_t wide = aligned(values, sink.gradient, sink.mean, sink.square) ? size / 4 * 4 : 0;
    launch(context, step_values<4>, wide / 4, kBlock, int64_t(0), wide, period, values, sink, step);
    launch(context, step_values<1>, size - wide, kBlock, wide, size, period, values, sink, step);
}

}  // namespace splat
