// Between rows in memory and vectors that hold one column of kLanes rows. All shuffles stay within a quad of
// four lanes, where every instruction set is fast.
#pragma once

#include <array>

#include "simd.h"

namespace splat {

template <int... Index, class Visit>
SPLAT_FN void for_each_constant(std::integer_sequence<int, Index...>, const Visit& visit) {
    (visit(std::integral_constant<int, Index>{}), ...);
}

// Each quad of the result is {a[A0], a[A1], b[B0], b[B1]} of the same quad.
template <int A0, int A1, int B0, int B1, int... Lane>
SPLAT_FN Floats pick(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
    constexpr int from[] = {A0, A1, B0 + kLanes, B1 + kLanes};
    return SPLAT_SHUFFLE(a, b, (Lane / 4 * 4 + from[Lane % 4])...);
}

// The same for any four values of several vectors. Value i is in vector i / 4, at i % 4 in the quad.
template <int A, int B, int C, int D>
SPLAT_FN Floats pick(const Floats* vectors) {
    return pick<0, 2, 0, 2>(pick<A % 4, A % 4, B % 4, B % 4>(vectors[A / 4], vectors[B / 4], LaneIndices{}),
                            pick<C % 4, C % 4, D % 4, D % 4>(vectors[C / 4], vectors[D / 4], LaneIndices{}),
                            LaneIndices{});
}

// Each quad of the result alternates between a and b, from their lane `First` of that quad on.
template <int First, int... Lane>
SPLAT_FN Floats interleave(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
    return SPLAT_SHUFFLE(a, b, (Lane / 4 * 4 + First + Lane % 4 / 2 + Lane % 2 * kLanes)...);
}

// Transposes each quad of four vectors, which lie `from_stride` and `to_stride` apart.
SPLAT_FN void transpose_quads(const Floats* from, int from_stride, Floats* to, int to_stride) {
    Floats a = from[0], b = from[from_stride], c = from[2 * from_stride], d = from[3 * from_stride];
    Floats ab[] = {interleave<0>(a, b, LaneIndices{}), interleave<2>(a, b, LaneIndices{})};
    Floats cd[] = {interleave<0>(c, d, LaneIndices{}), interleave<2>(c, d, LaneIndices{})};
    for (int half : {0, 1}) {
        to[2 * half * to_stride] = pick<0, 1, 0, 1>(ab[half], cd[half], LaneIndices{});
        to[(2 * half + 1) * to_stride] = pick<2, 3, 2, 3>(ab[half], cd[half], LaneIndices{});
    }
}

// Lane i of each quad is the sum of that quad of vectors[i], for i below Count and 4.
template <int Count>
SPLAT_FN Floats sums_within_quads(const Floats* vectors) {
    auto halves = [](Floats a, Floats b) SPLAT_INLINE {
        return interleave<0>(a, b, LaneIndices{}) + interleave<2>(a, b, LaneIndices{});
    };
    Floats ab = halves(vectors[0], vectors[Count > 1]), cd = ab;
    if constexpr (Count > 2) cd = halves(vectors[2], vectors[2 + (Count > 3)]);
    return pick<0, 1, 0, 1>(ab, cd, LaneIndices{}) + pick<2, 3, 2, 3>(ab, cd, LaneIndices{});
}

// `row(lane)` points to Width floats. Unless four divides Width, a quad's rows must follow each other.
template <int Width, class Row>
SPLAT_FN std::array<Floats, Width> read_columns(const Row& row) {
    Floats pieces[Width];
    std::array<Floats, Width> columns;
    for_each_constant(std::make_integer_sequence<int, Width>{}, [&](auto j) SPLAT_INLINE {
        constexpr int at = 4 * j();
        pieces[j] = load_quads([&](int quad) SPLAT_INLINE { return row(4 * quad + at / Width) + at % Width; });
    });
    for_each_constant(std::make_integer_sequence<int, Width>{}, [&](auto c) SPLAT_INLINE {
        if constexpr (Width == 1) columns[c] = pieces[c];
        else if constexpr (Width % 4) columns[c] = pick<c(), Width + c(), 2 * Width + c(), 3 * Width + c()>(pieces);
        else if constexpr (c() % 4 == 0) transpose_quads(pieces + c() / 4, Width / 4, &columns[c], 1);
    });
    return columns;
}

template <int Width, class Row>
SPLAT_FN void write_columns(const Floats* columns, const Row& row) {
    Floats pieces[Width];
    for_each_constant(std::make_integer_sequence<int, Width>{}, [&](auto j) SPLAT_INLINE {
        [[maybe_unused]] constexpr auto place = [](int i) { return i % Width * 4 + i / Width; };
        [[maybe_unused]] constexpr int at = 4 * j();
        if constexpr (Width == 1) pieces[j] = columns[j];
        else if constexpr (Width % 4) pieces[j] = pick<place(at), place(at + 1), place(at + 2), place(at + 3)>(columns);
        else if constexpr (j() % 4 == 0) transpose_quads(columns + j(), 1, pieces + j() / 4, Width / 4);
    });
    for_each_constant(std::make_integer_sequence<int, Width>{}, [&](auto j) SPLAT_INLINE {
        constexpr int at = 4 * j();
        store_quads(pieces[j], [&](int quad) SPLAT_INLINE { return row(4 * quad + at / Width) + at % Width; });
    });
}

// Rows that lie one after another.
template <int Width, class Float>
SPLAT_FN auto rows_at(Float* first) {
    return [=](int lane) { return first + lane * Width; };
}

}  // namespace splat
