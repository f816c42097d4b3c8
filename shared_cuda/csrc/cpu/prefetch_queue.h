// Cache lines that will soon be needed. Asking for many at once stalls the core just as reading them would, so loops
// that are busy with arithmetic ask for a few in each turn.
#pragma once

#include <algorithm>

#include "simd.h"

namespace splat {

class PrefetchQueue {
public:
    PrefetchQueue() { std::fill_n(lines, kFloor, this); }

    // Adds line(i) for each i below `size`. The last added come first. What does not fit is left out.
    template <class Line>
    SPLAT_FN void add_each(int size, const Line& line) {
        size = std::min(size, kCapacity - count);
        const void** free = lines + kFloor + count;
        for (int i = 0; i < size; ++i) free[i] = line(i);
        count += size;
    }

    template <class T>
    SPLAT_FN void add(const T* first, int64_t values) {
        constexpr int kPerLine = 64 / sizeof(T);
        add_each(int((values + kPerLine - 1) / kPerLine), [=](int i) { return first + i * kPerLine; });
    }

    // Keeps the queue's length in a register while a loop works it off.
    class Worker {
    public:
        SPLAT_FN explicit Worker(PrefetchQueue& queue) : queue(queue), count(queue.count) {}
        SPLAT_FN ~Worker() { queue.count = int(count); }

        template <int Lines>
        SPLAT_FN void run() {
            static_assert(Lines <= kFloor);
            for (int i = 1; i <= Lines; ++i) prefetch(static_cast<const char*>(queue.lines[kFloor + count - i]), 1);
            count = std::max<int64_t>(0, count - Lines);
        }

    private:
        PrefetchQueue& queue;
        int64_t count;
    };

    int size() const { return count; }
    void drop_above(int size) { count = std::min(count, size); }

private:
    static constexpr int kFloor = 4, kCapacity = 2048;
    int count = 0;
    const void* lines[kFloor + kCapacity];
};

}  // namespace splat
