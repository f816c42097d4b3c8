// The host's side of a kernel. All work goes to the context's stream, on the device that the caller made current.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "../kernels.h"

namespace splat {

inline void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    cudaGetLastError();  // or CUB would report it again
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

inline cudaStream_t stream_of(const Context& context) { return static_cast<cudaStream_t>(context.stream); }

// Whether 16-byte accesses are allowed. A tensor that is a view may start anywhere.
template <class... T>
bool aligned(const T*... pointers) {
    return ((reinterpret_cast<uintptr_t>(pointers) % 16 == 0) && ...);
}

// Starts at least `threads` threads, in whole blocks.
template <class... Parameters, class... Arguments>
void launch(const Context& context, void (*kernel)(Parameters...), int64_t threads, int block, Arguments... arguments) {
    if (threads == 0) return;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3(unsigned(divide_up(threads, block)));
    config.blockDim = dim3(block);
    config.stream = stream_of(context);
    check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class T>
void clear(const Context& context, T* array, size_t count) {
    if (count) check(cudaMemsetAsync(array, 0, count * sizeof(T), stream_of(context)));
}

}  // namespace splat
