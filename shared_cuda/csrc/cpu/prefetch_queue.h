// Cache lines that will soon be needed. Asking for many at once stalls the core just as reading them would, so loops
// that are busy with arithmetic ask for a few in each turn.
#pragma once

#include <algorithm>

#include "simd.h"

namespace splat {

class PrefetchQueue {
public:
    PrefetchQueue() { std::fill_n(lines, kFloor, reinterpret_cast<const char*>(this)); }

    // The last added come first. What does not fit is left out.
    SPLAT_FN void add(const void* line) {
        lines[kFloor + count] = static_cast<const char*>(line);
        count += count < kCapacity;
    }

    template <class T>
    SPLAT_FN void add(const T* first, int64_t values) {
        for (int64_t at = 0; at < values; at += 64 / sizeof(T)) add(first + at);
    }

    template <int Lines>
    SPLAT_FN void run() {
        static_assert(Lines <= kFloor);
        for (int i = 1; i <= Lines; ++i) prefetch(lines[kFloor + count - i], 1);
        count = std::max(0, count - Lines);
    }

    int size() const { return count; }
    void drop_above(int size) { count = std::min(count, size); }

private:
    static constexpr int kFloor = 4, kCapacity = 2048;
    int count = 0;
    const char* lines[kFloor + kCapacity + 1];
};

}  // namespace splat
