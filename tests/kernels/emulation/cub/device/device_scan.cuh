// CUB's scan, which may run in place.
#pragma once

#include <cuda_runtime.h>

namespace cub {

struct DeviceScan {
    template <class T>
    static cudaError_t ExclusiveSum(void* workspace, size_t& bytes, const T* from, T* to, int count, cudaStream_t) {
        bytes = 1;
        T sum = 0;
        for (int i = 0; workspace && i < count; ++i) {
            T value = from[i];
            to[i] = sum;
            sum += value;
        }
        return cudaSuccess;
    }
};

}  // namespace cub
