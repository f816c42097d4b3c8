// A thread tallies one Gaussian.
#include "../math/tally.h"
#include "access.h"
#include "warp.h"

namespace splat {
namespace {

constexpr int kBlock = 256;

__global__ void __launch_bounds__(kBlock) tally_footprints(Tally t) {
    if (thread_index() < t.count) tally_one(t, thread_index());
}

}  // namespace

void tally(Context& context, const Tally& t) { launch(context, tally_footprints, t.count, kBlock, t); }

}  // namespace splat
