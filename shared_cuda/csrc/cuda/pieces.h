// How a warp streams through the harmonics of its 32 Gaussians, which are four fifths of their bytes.
// A Gaussian's K basis functions are cut into pieces of up to four. Consecutive lanes take consecutive pieces, each
// for all three channels, so the warp's accesses cover one stretch of memory. The Gaussian's own lane and the
// piece's lane talk through one slot of shared memory for each piece.
#pragma once

#include "../math/harmonics.h"
#include "../math/projection.h"
#include "../variants.h"
#include "access.h"
#include "warp.h"

namespace splat {

constexpr int kProjectBlock = 128, kProjectWarps = kProjectBlock / kWarp;

struct alignas(16) Slot {
    float at[4];
};

template <int K>
struct Pieces {
    static constexpr int kSize = K % 4 == 0 ? 4 : (K == 9 ? 3 : 1), kCount = K / kSize;

    Slot slots[kWarp * kCount];

    SPLAT_FN Slot& own(int piece) { return slots[lane_index() * kCount + piece]; }

    SPLAT_FN void put_basis(const float* basis) {
        SPLAT_UNROLL
        for (int piece = 0; piece < kCount; ++piece) {
            Slot slot = {};
            SPLAT_UNROLL
            for (int i = 0; i < kSize; ++i) slot.at[i] = basis[piece * kSize + i];
            own(piece) = slot;
        }
    }

    // This lane's piece in one of kCount rounds.
    struct Turn {
        int slot, owner, piece;
        int64_t offset;  // of its first channel in `sh`. The others follow K apart.

        SPLAT_FN explicit Turn(int round)
            : slot(round * kWarp + lane_index()), owner(slot / kCount), piece(slot % kCount),
              offset((thread_index() - lane_index() + owner) * (3 * K) + piece * kSize) {}
    };
};

// Calls visit(K, Wide) with constants. Pieces of four are read wide if `is_aligned`.
template <class Visit>
void with_pieces(int coefficients, bool is_aligned, const Visit& visit) {
    with_coefficients(coefficients, [&](auto k) {
        if (is_aligned) visit(k, std::bool_constant<decltype(k)::value % 4 == 0>{});
        else visit(k, std::false_type{});
    });
}

SPLAT_FN Vec3<float> load_vec3(const float* rows, int64_t index) {
    return {rows[3 * index], rows[3 * index + 1], rows[3 * index + 2]};
}

SPLAT_FN Shape<float> load_shape(const Gaussians& g, int64_t index) {
    const float* q = g.wxyz + 4 * index;
    return {load_vec3(g.means, index), load_vec3(g.log_scales, index), q[0], {q[1], q[2], q[3]}, g.logit_opacities[index]};
}

}  // namespace splat
