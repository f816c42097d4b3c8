// Memory and events. Work is done as it is queued, but a copy to the host lands only when its event is waited for.
#include <cuda_runtime.h>

#include <cstdlib>
#include <utility>
#include <vector>

struct CUevent_st {
    std::vector<std::pair<char*, std::vector<char>>> copies;
};

namespace {
thread_local CUevent_st unrecorded;
int waits = 0;
}  // namespace

// How often the host has waited for the device. Tests read it through ctypes.
extern "C" __attribute__((visibility("default"))) int emulation_waits() { return waits; }

cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t) {
    std::memset(to, byte, bytes);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t) {
    const char* first = static_cast<const char*>(from);
    if (kind == cudaMemcpyDeviceToDevice) {
        std::memcpy(to, from, bytes);
    } else {
        unrecorded.copies.emplace_back(static_cast<char*>(to), std::vector<char>(first, first + bytes));
        std::memset(to, 0xff, bytes);
    }
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
    *memory = std::malloc(bytes);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
    std::free(memory);
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
    *event = new CUevent_st;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
    *event = std::exchange(unrecorded, {});
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    for (const auto& [to, bytes] : event->copies) std::copy(bytes.begin(), bytes.end(), to);
    ++waits;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    delete event;
    return cudaSuccess;
}
