// The CPU's lane type: a GCC/Clang vector of SPLAT_LANES floats. Include it before the maths.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "../math/lane.h"

#define SPLAT_INLINE __attribute__((always_inline))  // for lambdas

namespace splat {

constexpr int kLanes = SPLAT_LANES;
typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef float Quad __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));

#if defined(__AVX512F__) && SPLAT_LANES == 16
#define SPLAT_X86(operation) _mm512_##operation##_ps
#define SPLAT_AVX512
#elif defined(__AVX__) && SPLAT_LANES == 8
#define SPLAT_X86(operation) _mm256_##operation##_ps
#define SPLAT_AVX2
#elif defined(__SSE2__) && SPLAT_LANES == 4
#define SPLAT_X86(operation) _mm_##operation##_ps
#endif

#ifdef SPLAT_X86
SPLAT_FN Floats minimum(Floats a, Floats b) { return SPLAT_X86(min)(a, b); }
SPLAT_FN Floats maximum(Floats a, Floats b) { return SPLAT_X86(max)(a, b); }
SPLAT_FN Floats root(Floats x) { return SPLAT_X86(sqrt)(x); }
#ifdef SPLAT_AVX512
SPLAT_FN bool any_above(Floats x, float limit) { return _mm512_cmp_ps_mask(x, _mm512_set1_ps(limit), _CMP_GT_OS); }
#else
SPLAT_FN bool any_above(Floats x, float limit) { return SPLAT_X86(movemask)(Floats(x > limit)); }
#endif
#else
SPLAT_FN Floats minimum(Floats a, Floats b) { return a < b ? a : b; }
SPLAT_FN Floats maximum(Floats a, Floats b) { return a > b ? a : b; }
SPLAT_FN Floats root(Floats x) {
    for (int i = 0; i < kLanes; ++i) x[i] = sqrtf(x[i]);
    return x;
}
SPLAT_FN bool any_above(Floats x, float limit) {
    Ints above = x > limit;
    uint64_t words[kLanes / 2], any = 0;
    std::memcpy(words, &above, sizeof above);
    for (uint64_t word : words) any |= word;
    return any;
}
#endif

SPLAT_FN Floats absolute(Floats x) { return Floats(Bits(x) & 0x7fffffffu); }
SPLAT_FN Ints truncate(Floats x) { return __builtin_convertvector(x, Ints); }

// Adding this leaves a float's nearest integer in its low bits.
constexpr float kRounder = 12582912.0f;

SPLAT_FN Floats scaled_power_of_two(Floats x, float factor) {
    Floats rounded = x + kRounder, f = x - (rounded - kRounder);
    Floats p = 9.570102e-3f * factor * f + 5.591786e-2f * factor;  // minimax on [-1/2, 1/2], to 3e-6
    p = p * f + 2.402474e-1f * factor;
    p = p * f + 6.931218e-1f * factor;
    p = p * f + 9.999993e-1f * factor;
    return Floats(Bits(p) + (Bits(rounded) << 23));
}

// 2^x - 1, with a relative error below 1e-6 however small x is. x is held within -100 and 100.
SPLAT_FN Floats power_of_two_less_one(Floats x) {
    x = minimum(maximum(x, all<Floats>(-100.0f)), all<Floats>(100.0f));
    constexpr float kBiased = kRounder + 127.0f;  // leaves a float's exponent field in the low bits
    Floats rounded = x + kBiased, f = x - (rounded - kBiased), whole = Floats(Bits(rounded) << 23);
    Floats p = all<Floats>(1.5403530e-4f);
    for (float term : {1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 2.4022651e-1f, 6.9314718e-1f}) p = p * f + term;
    return p * (f * whole) + (whole - 1.0f);
}

// Relative error below 3e-7. NaN stays NaN, and the result stays within exp(-80) and exp(80).
SPLAT_FN Floats exponential(Floats x) {
    x = minimum(all<Floats>(80.0f), maximum(all<Floats>(-80.0f), x));
    Floats rounded = x * 1.44269504089f + kRounder, whole = rounded - kRounder;
    Floats r = (x - whole * 0.693359375f) + whole * 2.12194440e-4f;
    Floats p = all<Floats>(1.0f / 720);
    for (float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) p = p * r + term;
    return p * Floats((Bits(rounded) + 127u) << 23);
}

// For normal positive x. Absolute error below 1e-6.
SPLAT_FN Floats logarithm(Floats x) {
    Ints exponent = (Ints(x) - 0x3f3504f3) >> 23;  // leaves a mantissa between 1/sqrt(2) and sqrt(2)
    Floats mantissa = Floats(Bits(x) - (Bits(exponent) << 23));
    Floats s = (mantissa - 1.0f) / (mantissa + 1.0f), ss = s * s;
    Floats series = ((ss * (2.0f / 7) + 2.0f / 5) * ss + 2.0f / 3) * ss + 2.0f;
    return __builtin_convertvector(exponent, Floats) * 0.69314718056f + s * series;
}

SPLAT_FN Floats load(const float* from) {
    Floats x;
    std::memcpy(&x, from, sizeof x);
    return x;
}

#ifdef SPLAT_AVX512
SPLAT_FN Ints widened(const uint8_t* from) { return Ints(_mm512_cvtepu8_epi32(_mm_loadu_si128((__m128i*)from))); }
SPLAT_FN Ints widened(const int8_t* from) { return Ints(_mm512_cvtepi8_epi32(_mm_loadu_si128((__m128i*)from))); }
SPLAT_FN Ints widened(const int16_t* from) { return Ints(_mm512_cvtepi16_epi32(_mm256_loadu_si256((__m256i*)from))); }
#elif defined(SPLAT_AVX2)
SPLAT_FN Ints widened(const uint8_t* from) { return Ints(_mm256_cvtepu8_epi32(_mm_loadl_epi64((__m128i*)from))); }
SPLAT_FN Ints widened(const int8_t* from) { return Ints(_mm256_cvtepi8_epi32(_mm_loadl_epi64((__m128i*)from))); }
SPLAT_FN Ints widened(const int16_t* from) { return Ints(_mm256_cvtepi16_epi32(_mm_loadu_si128((__m128i*)from))); }
#else
template <class Integer>
SPLAT_FN Ints widened(const Integer* from) {
    Ints x;
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = from[lane];
    return x;
}
#endif

SPLAT_FN Floats load(const uint8_t* from) { return __builtin_convertvector(widened(from), Floats); }
SPLAT_FN Floats load(const int8_t* from) { return __builtin_convertvector(widened(from), Floats); }
SPLAT_FN Floats load(const int16_t* from) { return __builtin_convertvector(widened(from), Floats); }

SPLAT_FN void store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }

// Asks the second-level cache for these values. They need not exist.
template <class T>
SPLAT_FN void prefetch(const T* first, int64_t count) {
    SPLAT_UNROLL
    for (int64_t at = 0; at < count * int64_t(sizeof(T)); at += 64)
        __builtin_prefetch(reinterpret_cast<const char*>(first) + at, 0, 2);
}

// Quad q of the vector is the four floats at address(q).
template <class Address>
SPLAT_FN Floats load_quads(const Address& address) {
#ifdef SPLAT_AVX512
    __m256 low = _mm256_loadu2_m128(address(1), address(0)), high = _mm256_loadu2_m128(address(3), address(2));
    return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#elif defined(SPLAT_AVX2)
    return _mm256_loadu2_m128(address(1), address(0));
#else
    float values[kLanes];
    for (int quad = 0; quad < kLanes / 4; ++quad) std::memcpy(values + 4 * quad, address(quad), 16);
    return load(values);
#endif
}

template <class Address>
SPLAT_FN void store_quads(Floats x, const Address& address) {
#ifdef SPLAT_AVX512
    _mm256_storeu2_m128(address(1), address(0), _mm512_castps512_ps256(x));
    _mm256_storeu2_m128(address(3), address(2), _mm512_extractf32x8_ps(x, 1));
#elif defined(SPLAT_AVX2)
    _mm256_storeu2_m128(address(1), address(0), x);
#else
    for (int quad = 0; quad < kLanes / 4; ++quad)
        std::memcpy(address(quad), reinterpret_cast<float*>(&x) + 4 * quad, 16);
#endif
}

// Writes the lanes that are not zero one after another, and returns their number. There must be room for all lanes.
SPLAT_FN int store_nonzero(void* to, Ints x) {
#ifdef SPLAT_AVX512
    __mmask16 kept = _mm512_test_epi32_mask(__m512i(x), __m512i(x));
    _mm512_storeu_si512(to, _mm512_mask_compress_epi32(__m512i(x), kept, __m512i(x)));
    return __builtin_popcount(kept);
#elif defined(SPLAT_AVX2)
    struct Orders {
        uint64_t lanes[256] = {};  // for each set of lanes, their numbers in bytes
        constexpr Orders() {
            for (int set = 0; set < 256; ++set) {
                for (int lane = kLanes; lane--;) lanes[set] = set >> lane & 1 ? lanes[set] << 8 | lane : lanes[set];
            }
        }
    };
    static constexpr Orders kOrders;
    int kept = _mm256_movemask_ps(Floats(x != 0));
    __m256i order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kOrders.lanes[kept]));
    _mm256_storeu_si256(static_cast<__m256i*>(to), _mm256_permutevar8x32_epi32(__m256i(x), order));
    return __builtin_popcount(kept);
#else
    int count = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
        int32_t value = x[lane];
        std::memcpy(static_cast<char*>(to) + 4 * count, &value, 4);
        count += value != 0;
    }
    return count;
#endif
}

using LaneIndices = std::make_integer_sequence<int, kLanes>;

template <class Value, int... Lane>
SPLAT_FN Floats from_lanes(Value value, std::integer_sequence<int, Lane...>) {
    return Floats{value(Lane)...};
}

// The vector of value(0), value(1), ...
template <class Value>
SPLAT_FN Floats from_lanes(Value value) {
    return from_lanes(value, LaneIndices{});
}

SPLAT_FN Ints lane_numbers() { return truncate(from_lanes([](int lane) { return float(lane); })); }

#ifdef __clang__
#define SPLAT_SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SPLAT_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Ints{__VA_ARGS__})
#endif

SPLAT_FN Quad sum_of_quads(Floats x) {
    Quad quads[kLanes / 4];
    std::memcpy(quads, &x, sizeof x);
    for (int quad = 1; quad < kLanes / 4; ++quad) quads[0] += quads[quad];
    return quads[0];
}

SPLAT_FN float sum(Floats x) {
    Quad total = sum_of_quads(x);
    return (total[0] + total[2]) + (total[1] + total[3]);
}

}  // namespace splat
