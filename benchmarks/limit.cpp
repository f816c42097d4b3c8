// What limit.py needs in native code: one core's rates, and a count of a picture's work that no kernel has a part in.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
typedef float Floats __attribute__((vector_size(4 * kLanes)));

extern "C" {

// Twelve independent chains, which hide the latency. Returns how many it did, lane by lane.
double multiply_adds(int rounds, float* value) {
    Floats chains[12], factor = *value - Floats{};
    for (int i = 0; i < 12; ++i) chains[i] = factor + float(i);
    for (int round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
        for (Floats& chain : chains) chain = chain * factor + factor;
    }
    Floats total = {};
    for (Floats& chain : chains) total += chain;
    for (int lane = 0; lane < kLanes; ++lane) *value += total[lane];
    return 12.0 * kLanes * rounds;
}

// Reads and writes three arrays in step, as Adam does. Returns the bytes moved.
double stream(int64_t size, float* values) {
    float *__restrict a = values, *__restrict b = a + size, *__restrict c = b + size;
    for (int64_t i = 0; i < size; ++i) a[i] += 1, b[i] += 1, c[i] += 1;
    return 24.0 * size;
}

// The pairs of a Gaussian and a pixel that get a blend weight. The footprints are drawn ones, nearest first.
double samples(int count, const float (*footprints)[8], int width, int height) {
    std::vector<float> transmittance(size_t(width) * height, 1.0f);
    double total = 0;
    for (int i = 0; i < count; ++i) {
        auto [x, y, inverse_width, shear, inverse_height, opacity, depth, reach] = footprints[i];
        auto within = [](float pixel, int size) { return int(std::clamp(std::ceil(pixel - 0.5f), 0.0f, float(size))); };
        for (int row = within(y - reach / inverse_height, height); row < within(y + reach / inverse_height, height); ++row) {
            float v = (row + 0.5f - y) * inverse_height, middle = x + shear * (row + 0.5f - y);
            float half = std::sqrt(std::max(0.0f, reach * reach - v * v)) / inverse_width;
            for (int column = within(middle - half, width), end = within(middle + half, width); column < end; ++column) {
                float &left = transmittance[size_t(row) * width + column], u = (column + 0.5f - middle) * inverse_width;
                if (left <= 1e-4f) continue;
                left *= 1.0f - opacity * std::exp(-0.5f * (u * u + v * v));
                ++total;
            }
        }
    }
    return total;
}
}
