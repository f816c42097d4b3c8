// What the lanes of a warp do together. All 32 must call these, so a lane without work takes part with nothing.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "../math/lane.h"

// Shared memory is declared through this, so that the tests' emulation can poison and fence it.
#ifndef SPLAT_SHARED
#define SPLAT_SHARED(type, name) __shared__ type name
#endif

namespace splat {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

SPLAT_FN int lane_index() { return threadIdx.x % kWarp; }
SPLAT_FN int warp_index() { return threadIdx.x / kWarp; }
SPLAT_FN int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

template <class T>
SPLAT_FN T from_lane(T value, int lane) {
    return __shfl_sync(kAllLanes, value, lane);
}

// Every lane gets the result.
template <class T, class Combine>
SPLAT_FN T warp_reduce(T value, Combine combine) {
    SPLAT_UNROLL
    for (int distance = 1; distance < kWarp; distance *= 2) {
        value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    return value;
}

SPLAT_FN uint32_t warp_sum(uint32_t value) { return warp_reduce(value, [](uint32_t a, uint32_t b) { return a + b; }); }
SPLAT_FN uint32_t warp_min(uint32_t value) { return warp_reduce(value, [](uint32_t a, uint32_t b) { return min(a, b); }); }

// Lane i < Count gets the warp's sum of values[i]. At each step a lane hands half of its values to a partner and
// keeps the other half, so ten sums take 12 shuffles and not 50.
template <int Count, int Distance = 1>
SPLAT_FN float sum_per_lane(const float (&values)[Count]) {
    static_assert(Count * Distance <= kWarp);
    if constexpr (Distance == kWarp) {
        return values[0];
    } else {
        bool odd = lane_index() & Distance;
        float kept[(Count + 1) / 2];
        SPLAT_UNROLL
        for (int i = 0; i < Count; i += 2) {
            float first = values[i], second = values[i + 1 < Count ? i + 1 : i];
            kept[i / 2] = (odd ? second : first) + __shfl_xor_sync(kAllLanes, odd ? first : second, Distance);
        }
        return sum_per_lane<(Count + 1) / 2, 2 * Distance>(kept);
    }
}

struct Item {
    bool exists;
    int place;  // among all of the warp's items
    int owner;  // the lane that brought it
    int nth;    // among that lane's items
};

// Each lane brings `size` items. They are dealt out evenly and in order, and all lanes call visit(Item) together.
// Returns how many there were.
template <class Visit>
SPLAT_FN int deal_out(int size, const Visit& visit) {
    int end = size;
    SPLAT_UNROLL
    for (int distance = 1; distance < kWarp; distance *= 2) {
        int before = __shfl_up_sync(kAllLanes, end, distance);
        if (lane_index() >= distance) end += before;
    }
    int total = from_lane(end, kWarp - 1);
    for (int first = 0; first < total; first += kWarp) {
        int place = first + lane_index(), owner = 0;
        SPLAT_UNROLL
        for (int step = kWarp / 2; step > 0; step /= 2) {
            if (from_lane(end, owner + step - 1) <= place) owner += step;
        }
        visit(Item{place < total, place, owner, place - from_lane(end - size, owner)});
    }
    return total;
}

}  // namespace splat
