// A thread takes one Gaussian of one instance, and a warp stays within an instance. Consecutive lanes read consecutive
// values of a plane, and the template, which all instances read, stays in the cache.
#include "../math/instance.h"
#include "../variants.h"
#include "access.h"
#include "warp.h"

namespace splat {
namespace {

constexpr int kBlock = 128;

int64_t threads_for(const Instances& in) { return in.shown * divide_up(in.count, kWarp) * kWarp; }

// What a thread works on.
struct Seat {
    int64_t instance, row;  // `row` is among the footprints
    int index, count;
    bool taken;

    SPLAT_FN explicit Seat(const Instances& in) : count(in.count) {
        unsigned warps = (count + kWarp - 1) / kWarp, warp = unsigned(thread_index() / kWarp);
        instance = warp / warps;
        index = int(warp % warps) * kWarp + lane_index();
        row = instance * count + index;
        taken = instance < in.shown && index < count;
    }

    SPLAT_FN int64_t at(int64_t plane) const { return plane * count + index; }

    SPLAT_FN float read(const Planes& planes, int64_t plane) const {
        if (planes.bytes == 4) return static_cast<const float*>(planes.values)[at(plane)];
        if (planes.bytes == 2) return static_cast<const int16_t*>(planes.values)[at(plane)] * planes.steps[plane];
        return static_cast<const int8_t*>(planes.values)[at(plane)] * planes.steps[plane];
    }

    template <int Rows>
    SPLAT_FN Run<Rows, false> read(const Planes& planes, int64_t first) const {
        Run<Rows, false> values;
        SPLAT_UNROLL
        for (int plane = 0; plane < Rows; ++plane) values.at[plane] = read(planes, first + plane);
        return values;
    }
};

template <int K>
__global__ void __launch_bounds__(kBlock) place_members(Instances in, Conditions conditions, View view,
                                                        float* footprints, float* colours) {
    Seat seat(in);
    if (!seat.taken) return;
    Run<3, false> rgb = {};
    if (conditions.of_gaussians && !meets(conditions, seat.instance, seat.index, in.count)) {
        store_footprint(footprints, seat.row, Footprint<float>{});
        return rgb.store(colours + 3 * seat.row);
    }
    auto offsets = seat.read<kOffsetPlanes>(in.offsets, in.places[seat.instance] * kOffsetPlanes);
    Pose<float> pose = load_pose<float>(in.poses + 12 * seat.instance);
    Member<K, float> member(seat.read<kShapePlanes>(in.shapes, 0).at, offsets.at, pose, view);
    store_footprint(footprints, seat.row, member.projection.footprint);
    if (member.projection.footprint.reach > 0.0f) {
        member.colour([&](int plane) { return seat.read(in.harmonics, plane); }, offsets.at, pose, rgb.at);
    }
    rgb.store(colours + 3 * seat.row);
}

template <int K>
__global__ void __launch_bounds__(kBlock) sum_members(Instances in, View view, const float* footprints,
                                                      const float* d_footprints, const float* d_colours, InstanceGradients d) {
    Seat seat(in);
    bool drawn = seat.taken && footprints[(seat.row + 1) * kFootprintFloats - 1] > 0.0f;
    float d_offsets[kOffsetPlanes] = {}, d_pose[12] = {};
    if (drawn) {
        auto offsets = seat.read<kOffsetPlanes>(in.offsets, in.places[seat.instance] * kOffsetPlanes);
        Pose<float> pose = load_pose<float>(in.poses + 12 * seat.instance);
        Member<K, float>(seat.read<kShapePlanes>(in.shapes, 0).at, offsets.at, pose, view)
            .backward([&](int plane) { return seat.read(in.harmonics, plane); }, offsets.at, pose, view,
                      load_footprint(d_footprints, seat.row), d_colours + 3 * seat.row,
                      [&](int plane, float value) { atomicAdd(d.shapes + seat.at(plane), value); },
                      [&](int plane, float value) { atomicAdd(d.harmonics + seat.at(plane), value); }, d_offsets, d_pose);
    }
    if (seat.taken) {
        SPLAT_UNROLL
        for (int plane = 0; plane < kOffsetPlanes; ++plane) {
            d.offsets[seat.at(seat.instance * kOffsetPlanes + plane)] = d_offsets[plane];
        }
    }
    if (!__any_sync(kAllLanes, drawn)) return;
    float total = sum_per_lane(d_pose);
    if (lane_index() < 12) atomicAdd(d.poses + 12 * seat.instance + lane_index(), total);
}

}  // namespace

void project_instances(Context& context, const Instances& in, const Conditions& conditions, const View& view,
                       float* footprints, float* colours) {
    require_aligned_footprints(footprints);
    with_coefficients(in.coefficients, [&](auto k) {
        launch(context, place_members<decltype(k)::value>, threads_for(in), kBlock, in, conditions, view, footprints,
               colours);
    });
}

void project_instances_backward(Context& context, const Instances& in, const View& view, const float* footprints,
                                const float* d_footprints, const float* d_colours, const InstanceGradients& d) {
    require_aligned_footprints(d_footprints);
    clear(context, d.shapes, size_t(kShapePlanes) * in.count);
    clear(context, d.harmonics, size_t(3) * in.coefficients * in.count);
    clear(context, d.poses, size_t(12) * in.shown);
    with_coefficients(in.coefficients, [&](auto k) {
        launch(context, sum_members<decltype(k)::value>, threads_for(in), kBlock, in, view, footprints, d_footprints,
               d_colours, d);
    });
}

}  // namespace splat
