// Turns sizes that are known at run time into template arguments.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "math/lane.h"

namespace splat {

template <class Visit>
void with_coefficients(int count, const Visit& visit) {
    if (count == 1) visit(std::integral_constant<int, 1>{});
    if (count == 4) visit(std::integral_constant<int, 4>{});
    if (count == 9) visit(std::integral_constant<int, 9>{});
    if (count == 16) visit(std::integral_constant<int, 16>{});
}

// Up to C consecutive channels. The others are padding and read as zero; a group of 3 has none.
template <int C>
struct Channels {
    static constexpr bool kFull = C == 3;
    int first, size, stride;

    SPLAT_FN void read(const float* array, int64_t row, float* values) const {
        SPLAT_UNROLL
        for (int c = 0; c < C; ++c) values[c] = kFull || c < size ? array[row * stride + first + c] : 0.0f;
    }

    SPLAT_FN void read_gain(const float* gain, float* values) const {
        SPLAT_UNROLL
        for (int c = 0; c < C; ++c) values[c] = gain && (kFull || c < size) ? gain[first + c] : 1.0f;
    }

    SPLAT_FN void write(float* array, int64_t row, const float* values) const {
        SPLAT_UNROLL
        for (int c = 0; c < C; ++c) {
            if (kFull || c < size) array[row * stride + first + c] = values[c];
        }
    }
};

constexpr int kMaxChannels = 8;

// Calls visit(Channels<C>) at least once, until all channels are covered.
template <class Visit>
void for_each_channel_group(int channels, const Visit& visit) {
    int first = 0;
    do {
        int size = std::min(kMaxChannels, channels - first);
        if (size <= 1) visit(Channels<1>{first, size, channels});
        else if (size == 3) visit(Channels<3>{first, size, channels});
        else if (size <= 4) visit(Channels<4>{first, size, channels});
        else visit(Channels<kMaxChannels>{first, size, channels});
        first += size;
    } while (first < channels);
}

}  // namespace splat
