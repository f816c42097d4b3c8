// CUB's sort and scan. They have a file of their own because they are slow to compile.
#pragma once

#include "launch.h"

namespace splat {

// A stable radix sort of `count` pairs by the lowest `bits` of their keys, in place. Key is uint16_t or uint32_t.
// It takes its working memory once and may run many times.
template <class Key>
class Sorter {
public:
    Sorter(Context&, int count, int bits);
    void sort(Key* keys, uint32_t* values) const;

private:
    cudaStream_t stream;
    int count, bits;
    Key* spare_keys;
    uint32_t* spare_values;
    void* workspace;
    size_t bytes = 0;
};

// Replaces each value by the sum of those before it.
void exclusive_sum(Context&, uint32_t* values, int count);

}  // namespace splat
