// CUB's radix sort as its manual describes it: stable, by the given bits alone, and ending in either buffer.
#pragma once

#include <cuda_runtime.h>

namespace cub {

template <class T>
struct DoubleBuffer {
    T *current, *other;

    DoubleBuffer(T* current, T* other) : current(current), other(other) {}
    T* Current() const { return current; }
};

struct DeviceRadixSort {
    template <class Key, class Value>
    static cudaError_t SortPairs(void* workspace, size_t& bytes, DoubleBuffer<Key>& keys, DoubleBuffer<Value>& values,
                                 int count, int begin_bit, int end_bit, cudaStream_t) {
        bytes = 257 * sizeof(int);
        for (int bit = begin_bit; workspace && bit < end_bit; bit += 8) {
            auto digit = [&](int i) { return keys.current[i] >> bit & ((1 << min(8, end_bit - bit)) - 1); };
            int* cursors = static_cast<int*>(std::memset(workspace, 0, bytes));
            for (int i = 0; i < count; ++i) ++cursors[digit(i) + 1];
            for (int d = 0; d < 256; ++d) cursors[d + 1] += cursors[d];
            for (int i = 0; i < count; ++i) {
                int to = cursors[digit(i)]++;
                keys.other[to] = keys.current[i];
                values.other[to] = values.current[i];
            }
            std::swap(keys.current, keys.other);
            std::swap(values.current, values.other);
        }
        return cudaSuccess;
    }
};

}  // namespace cub
