// Parallel loops. With OpenMP they run on the threads that torch already keeps awake, and otherwise on a pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "../kernels.h"
#include "simd.h"
#include "thread_pool.h"

namespace splat {

// Decaying moments and far tails end in denormals, which are many times slower on x86.
class FlushDenormals {
#ifdef __SSE2__
    unsigned saved = _mm_getcsr();

public:
    FlushDenormals() { _mm_setcsr(saved | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

// Calls task(i) for i below `count`, in any order. Tasks must not throw.
// Each thread starts on a stretch of its own, and so meets the same Gaussians or pixels in one kernel as in the last.
// Cores need not share a cache. When it is through, it helps with the others' stretches.
template <class Task>
void parallel_for(const Context& context, int64_t count, const Task& task) {
    struct alignas(128) Stretch {
        std::atomic<int64_t> next;
        int64_t end;
    };
    int threads = int(std::clamp<int64_t>(count, 1, std::max(1, context.threads)));
    std::vector<Stretch> stretches(threads);
    for (int i = 0; i < threads; ++i)
        stretches[i].next = count * i / threads, stretches[i].end = count * (i + 1) / threads;
    auto work = [&](int thread) {
        [[maybe_unused]] FlushDenormals flush;
        for (int turn = 0; turn < threads; ++turn) {
            Stretch& stretch = stretches[(thread + turn) % threads];
            for (int64_t i; (i = stretch.next.fetch_add(1, std::memory_order_relaxed)) < stretch.end;) task(i);
        }
    };
    if (threads == 1) return work(0);
#ifdef _OPENMP
#pragma omp parallel num_threads(context.threads)
    work(omp_get_thread_num());
#else
    share_with_pool(threads, std::ref(work));
#endif
}

// Calls task(begin, end) over [0, size) in ranges of `grain`.
template <class Task>
void parallel_ranges(const Context& context, int64_t size, int64_t grain, const Task& task) {
    parallel_for(context, divide_up(size, grain), [&](int64_t i) { task(i * grain, std::min(size, (i + 1) * grain)); });
}

}  // namespace splat
