// Parallel loops. With OpenMP they run on the threads that torch already keeps awake.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "../kernels.h"
#include "simd.h"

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

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Calls task(i) for i below `count`, in any order. Tasks must not throw.
template <class Task>
void parallel_for(const Context& context, int64_t count, const Task& task) {
    std::atomic<int64_t> next{0};
    auto work = [&] {
        [[maybe_unused]] FlushDenormals flush;
        for (int64_t i; (i = next.fetch_add(1, std::memory_order_relaxed)) < count;) task(i);
    };
    if (count <= 1 || context.threads <= 1) return work();
#ifdef _OPENMP
#pragma omp parallel num_threads(context.threads)
    work();
#else
    std::vector<std::thread> others;
    for (int i = 1; i < std::min<int64_t>(context.threads, count); ++i) others.emplace_back(work);
    work();
    for (std::thread& other : others) other.join();
#endif
}

// Calls task(begin, end) over [0, size) in ranges of `grain`.
template <class Task>
void parallel_ranges(const Context& context, int64_t size, int64_t grain, const Task& task) {
    parallel_for(context, divide_up(size, grain), [&](int64_t i) { task(i * grain, std::min(size, (i + 1) * grain)); });
}

}  // namespace splat
