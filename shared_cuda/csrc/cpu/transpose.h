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

// `row(lane)` points to Width floats. Unless four divides Width, a quad's rows must follow each other.
template <int Width, class Row>
SPLAT_FN std::array<Floats, Width> read_columns(const Row& row) {
    Floats pieces[Width];
    std::array<Floats, Width> columns;
    for_each_constant(std::make_integer_sequence<int, Width>{}, [&](auto j) SPLAT_INLINE {
        constexpr int at = 4 * j();
        pieces[j] = load_quads([&](int quad) SPLAT_INLINE { return row(4 * quad + at / Width) + at % Width; });
    });
    if constexpr (Width == 1) return {pieces[0]};
    for_each_constant(std::make_integer_sequence<int, Width>{}, [&](auto c) SPLAT_INLINE {
        columns[c] = pick<c(), Width + c(), 2 * Width + c(), 3 * Width + c()>(pieces);
    });
    return columns;
}

template <int Width, class Row>
SPLAT_FN void write_columns(const Floats* columns, const Row& row) {
    for_each_constant(std::make_integer_sequence<int, Width>{}, [&](auto j) SPLAT_INLINE {
        constexpr auto place = [](int i) { return i % Width * 4 + i / Width; };
        constexpr int at = 4 * j();
        Floats piece = Width == 1 ? columns[0] : pick<place(at), place(at + 1), place(at + 2), place(at + 3)>(columns);
        store_quads(piece, [&](int quad) SPLAT_INLINE { return row(4 * quad + at / Width) + at % Width; });
    });
}

// Rows that lie one after another.
template <int Width, class Float>
SPLAT_FN auto rows_at(Float* first) {
    return [=](int lane) { return first + lane * Width; };
}

}  // namespace splat
