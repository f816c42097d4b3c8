// Projection, a Gaussian to a thread, and colour. The harmonics of Gaussians that are not drawn are never read.
#include "pieces.h"

namespace splat {
namespace {

template <int K, bool Wide>
SPLAT_FN Vec3<float> colour_of(const float* sh, bool drawn, Vec3<float> ray) {
    using P = Pieces<K>;
    using PerWarp = P[kProjectWarps];
    SPLAT_SHARED(PerWarp, per_warp);
    P& pieces = per_warp[warp_index()];
    uint32_t drawn_lanes = __ballot_sync(kAllLanes, drawn);
    if (!drawn_lanes) return {};

    // Every load is under way before the first is needed.
    using Values = Run<P::kSize, Wide>;
    Values coefficients[P::kCount][3] = {};
    SPLAT_UNROLL
    for (int round = 0; round < P::kCount; ++round) {
        typename P::Turn turn(round);
        if (!(drawn_lanes >> turn.owner & 1)) continue;
        SPLAT_UNROLL
        for (int c = 0; c < 3; ++c) coefficients[round][c] = Values::load(sh + turn.offset + c * K);
    }
    float basis[K] = {};
    if (drawn) Harmonics<K, float>(ray).basis(basis);
    pieces.put_basis(basis);
    __syncwarp();
    SPLAT_UNROLL
    for (int round = 0; round < P::kCount; ++round) {
        Slot& slot = pieces.slots[typename P::Turn(round).slot];
        Slot weights = slot, sums = {};
        SPLAT_UNROLL
        for (int c = 0; c < 3; ++c) {
            SPLAT_UNROLL
            for (int i = 0; i < P::kSize; ++i) sums.at[c] += weights.at[i] * coefficients[round][c].at[i];
        }
        slot = sums;
    }
    __syncwarp();
    if (!drawn) return {};
    Vec3<float> colour = {0.5f, 0.5f, 0.5f};
    SPLAT_UNROLL
    for (int piece = 0; piece < P::kCount; ++piece) {
        Slot sums = pieces.own(piece);
        colour = colour + Vec3<float>{sums.at[0], sums.at[1], sums.at[2]};
    }
    return {maximum(colour.x, 0.0f), maximum(colour.y, 0.0f), maximum(colour.z, 0.0f)};
}

template <int K, bool Wide>
__global__ void __launch_bounds__(kProjectBlock)
    project_forward(Gaussians g, const float* pose_rows, View view, float* footprints, float* colours) {
    int64_t index = thread_index();
    bool drawn = false;
    Vec3<float> ray = {};
    if (index < g.count) {
        Pose<float> pose = load_pose<float>(pose_rows);
        Projection<float> projection(load_shape(g, index), pose, view);
        store_footprint(footprints, index, projection.footprint);
        drawn = projection.footprint.reach > 0.0f;
        ray = projection.ray(pose);
    }
    if (!colours) return;
    Vec3<float> colour = colour_of<K, Wide>(g.sh, drawn, ray);
    if (index < g.count) Run<3, false>{{colour.x, colour.y, colour.z}}.store(colours + 3 * index);
}

}  // namespace

void project(Context& context, const Gaussians& g, const float* pose, const View& view, float* footprints, float* colours) {
    require_aligned_footprints(footprints);
    with_pieces(g.coefficients, aligned(g.sh), [&](auto k, auto wide) {
        launch(context, project_forward<decltype(k)::value, decltype(wide)::value>, g.count, kProjectBlock, g, pose,
               view, footprints, colours);
    });
}

}  // namespace splat
