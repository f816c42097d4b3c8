#include "threads.h"
// The lane type comes before the maths.
#include "../math/tally.h"

void splat::tally(Context& context, const Tally& t) {
    parallel_ranges(context, t.count, 8192, [t](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) tally_one(t, index);
    });
}
