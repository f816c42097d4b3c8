// Stands in for CUDA's header, so that a host compiler builds csrc/cuda as it is. machine.cpp runs the threads.
// Only what the kernels use is here, and grids and blocks have one dimension.
#pragma once

#include <math.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __launch_bounds__(...)

struct dim3 {
    unsigned x;
    dim3(unsigned x = 1) : x(x) {}
};
extern dim3 threadIdx, blockIdx, blockDim;

struct alignas(16) float4 {
    float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
inline void __stwb(float4* to, float4 value) { *to = value; }

enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaEventDisableTiming, cudaHostAllocPortable };
using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;

struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    cudaStream_t stream;
};

namespace emulation {

struct Site {
    const char* file;
    int line;
};

cudaError_t run(const cudaLaunchConfig_t&, const std::function<void()>& kernel);
void block_barrier(Site);
void warp_barrier(Site);
// Waits for the whole warp, and returns what each of its lanes offered.
const uint32_t* exchange(Site, unsigned mask, uint32_t offer);
// The running block's copy of the variable that `tag` stands for.
void* shared_memory(const void* tag, size_t bytes);

template <class To, class From>
To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    std::memcpy(&to, &from, sizeof to);
    return to;
}

inline int lane() { return threadIdx.x % 32; }

template <class T>
T shuffle(Site site, unsigned mask, T value, int source) {
    return bits_as<T>(exchange(site, mask, bits_as<uint32_t>(value))[source & 31]);
}

inline unsigned ballot(Site site, unsigned mask, bool vote) {
    const uint32_t* votes = exchange(site, mask, vote);
    unsigned result = 0;
    for (int i = 0; i < 32; ++i) result |= votes[i] << i;
    return result;
}

}  // namespace emulation

#define SPLAT_SHARED(type, name) \
    static char name##_tag;      \
    type& name = *static_cast<type*>(emulation::shared_memory(&name##_tag, sizeof(type)))

#define EMULATION_SITE emulation::Site{__FILE__, __LINE__}
#define __syncthreads() emulation::block_barrier(EMULATION_SITE)
#define __syncwarp() emulation::warp_barrier(EMULATION_SITE)
#define __ballot_sync(mask, vote) emulation::ballot(EMULATION_SITE, mask, vote)
#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)
#define __shfl_sync(mask, value, source) emulation::shuffle(EMULATION_SITE, mask, value, source)
#define __shfl_xor_sync(mask, value, flip) __shfl_sync(mask, value, emulation::lane() ^ (flip))
#define __shfl_up_sync(mask, value, by) __shfl_sync(mask, value, emulation::lane() - (emulation::lane() < (by) ? 0 : (by)))

using std::max;
using std::min;
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __float_as_uint(float value) { return emulation::bits_as<unsigned>(value); }
inline float __uint_as_float(unsigned bits) { return emulation::bits_as<float>(bits); }

// One thread runs at a time. These return nothing, as no kernel may depend on their order.
template <class T>
void atomicAdd(T* to, T value) {
    *to += value;
}
inline void atomicMax(unsigned* to, unsigned value) { *to = max(*to, value); }

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...), Arguments&&... arguments) {
    return emulation::run(*config, [&] { kernel(arguments...); });
}

const char* cudaGetErrorString(cudaError_t);
cudaError_t cudaGetLastError();
cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t);
cudaError_t cudaMemcpyAsync(void*, const void*, size_t, cudaMemcpyKind, cudaStream_t);
cudaError_t cudaHostAlloc(void**, size_t, unsigned);
cudaError_t cudaFreeHost(void*);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t*, unsigned);
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t);
cudaError_t cudaEventSynchronize(cudaEvent_t);
cudaError_t cudaEventDestroy(cudaEvent_t);
