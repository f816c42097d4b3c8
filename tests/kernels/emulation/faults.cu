// Kernels with one fault each, to show that the emulation notices it. They go into `_mutant` alone.
#include <vector>

#include "launch.h"
#include "warp.h"

namespace splat {
namespace {

enum Fault { kNone, kDivergentBarrier, kShortMask, kLaneLeft, kSharedOverrun, kGlobalOverrun, kMisaligned };

__global__ void faulty(int fault, float* values) {
    using Row = float[2 * kWarp];
    SPLAT_SHARED(Row, row);
    float* shared = row;
    shared[threadIdx.x + (fault == kSharedOverrun)] = values[threadIdx.x + (fault == kGlobalOverrun)];
    if (fault != kDivergentBarrier || warp_index() == 0) __syncthreads();
    if (fault == kLaneLeft && lane_index() == 5) return;
    values[threadIdx.x] = __shfl_sync(fault == kShortMask ? 0xffffu : kAllLanes, shared[threadIdx.x], 0);
    __stwb(reinterpret_cast<float4*>(values + (fault == kMisaligned)), {});
}

struct NoMemory final : Context {
    void* allocate(size_t, bool) override { return nullptr; }
};

}  // namespace
}  // namespace splat

// Returns the launch's error, which is empty if there was none.
extern "C" __attribute__((visibility("default"))) const char* launch_faulty(int fault) {
    using namespace splat;
    static std::string message;
    std::vector<float> values(2 * kWarp);
    try {
        launch(NoMemory(), faulty, 2 * kWarp, 2 * kWarp, fault, values.data());
        message.clear();
    } catch (const std::runtime_error& error) {
        message = error.what();
    }
    return message.c_str();
}
