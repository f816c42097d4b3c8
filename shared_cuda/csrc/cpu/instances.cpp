// A vector of a template's Gaussians is read once and stays in the cache while it visits the instances. In the
// backward pass its gradients are summed there, in the instances' order.
#include "group.h"
#include "threads.h"
// The lane type comes before the maths.
#include "../math/instance.h"
#include "../variants.h"

namespace splat {
namespace {

constexpr int kGrain = 256;  // Gaussians per task. Fixed, as the poses' gradients are summed task by task.
constexpr int kBatch = 16;   // instances per task of the forward pass
constexpr float kTransparent = -1e30f;  // a logit of opacity

template <class Stored, int Rows>
SPLAT_FN void decode(const Planes& planes, int64_t first_row, int count, const Group& group, Floats* lanes) {
    for (int row = 0; row < Rows; ++row) {
        const Stored* from = static_cast<const Stored*>(planes.values) + (first_row + row) * count + group.first;
        Stored padded[kLanes];
        if (group.size < kLanes) {
            std::fill(std::copy_n(from, group.size, padded), padded + kLanes, Stored{});
            from = padded;
        }
        lanes[row] = planes.steps ? load(from) * planes.steps[first_row + row] : load(from);
    }
}

// The group's values in `Rows` consecutive planes. Lanes past the end hold zeros.
template <int Rows>
std::array<Floats, Rows> read(const Planes& planes, int64_t first_row, int count, const Group& group) {
    std::array<Floats, Rows> lanes;
    if (planes.bytes == 1) decode<int8_t, Rows>(planes, first_row, count, group, lanes.data());
    else if (planes.bytes == 2) decode<int16_t, Rows>(planes, first_row, count, group, lanes.data());
    else decode<float, Rows>(planes, first_row, count, group, lanes.data());
    return lanes;
}

SPLAT_FN void write(const Floats* lanes, int rows, int count, const Group& group, float* planes) {
    for (int64_t row = 0; row < rows; ++row) {
        float* to = planes + row * count + group.first;
        if (group.size == kLanes) store(to, lanes[row]);
        else std::memcpy(to, lanes + row, group.size * sizeof(float));
    }
}

// One in the lanes that the instance draws, and zero in the others.
SPLAT_FN Floats lanes_drawn(const Conditions& conditions, int64_t instance, const Group& group, int count) {
    if (!conditions.of_gaussians) return all<Floats>(1.0f);
    float drawn[kLanes] = {};
    int size = group.size;
#pragma omp simd
    for (int lane = 0; lane < size; ++lane) drawn[lane] = meets(conditions, instance, group.first + lane, count);
    return load(drawn);
}

// An instance's offsets, which make it transparent in the lanes where `drawn` is not positive.
SPLAT_FN auto offsets_of(const Instances& in, int64_t instance, const Group& group, Floats drawn) {
    auto offsets = read<kOffsetPlanes>(in.offsets, in.places[instance] * kOffsetPlanes, in.count, group);
    offsets[6] = drawn > 0.0f ? offsets[6] : all<Floats>(kTransparent);
    return offsets;
}

template <int K>
void forward(const Instances& in, const Conditions& conditions, const View& view, const Group& group, int first,
             int end, float* footprints, float* colours) {
    auto shapes = read<kShapePlanes>(in.shapes, 0, in.count, group);
    auto harmonics = read<3 * K>(in.harmonics, 0, in.count, group);
    for (int64_t instance = first; instance < end; ++instance) {
        Group rows = {instance * in.count + group.first, group.size};
        Floats drawn = lanes_drawn(conditions, instance, group, in.count);
        if (!any_above(drawn, 0.0f)) {
            rows.write(Footprint<Floats>{}, footprints);
            rows.write<3>({}, colours);
            continue;
        }
        auto offsets = offsets_of(in, instance, group, drawn);
        Pose<Floats> pose = load_pose<Floats>(in.poses + 12 * instance);
        Member<K, Floats> member(shapes.data(), offsets.data(), pose, view);
        rows.write(member.projection.footprint, footprints);
        std::array<Floats, 3> rgb;
        member.colour([&](int plane) { return harmonics[plane]; }, offsets.data(), pose, rgb.data());
        rows.write<3>(rgb, colours);
    }
}

struct Arrays {
    const float *footprints, *d_footprints, *d_colours;
};

// Adds to `d_poses`, which is (shown, 12).
template <int K>
void backward(const Instances& in, const View& view, const Group& group, const Arrays& arrays,
              const InstanceGradients& d, float* d_poses) {
    auto shapes = read<kShapePlanes>(in.shapes, 0, in.count, group);
    auto harmonics = read<3 * K>(in.harmonics, 0, in.count, group);
    Floats d_shapes[kShapePlanes] = {}, d_harmonics[3 * K] = {};
    for (int64_t instance = 0; instance < in.shown; ++instance) {
        Group rows = {instance * in.count + group.first, group.size};
        Floats d_offsets[kOffsetPlanes] = {};
        Floats reach = rows.footprint(arrays.footprints).reach;
        if (any_above(reach, 0.0f)) {
            auto offsets = offsets_of(in, instance, group, reach);
            Pose<Floats> pose = load_pose<Floats>(in.poses + 12 * instance);
            Floats d_pose[12];
            Member<K, Floats>(shapes.data(), offsets.data(), pose, view)
                .backward([&](int plane) { return harmonics[plane]; }, offsets.data(), pose, view,
                          rows.footprint(arrays.d_footprints), rows.read<3>(arrays.d_colours).data(),
                          [&](int plane, Floats value) { d_shapes[plane] += value; },
                          [&](int plane, Floats value) { d_harmonics[plane] += value; }, d_offsets, d_pose);
            for (int i = 0; i < 12; ++i) d_poses[12 * instance + i] += sum(d_pose[i]);
        }
        write(d_offsets, kOffsetPlanes, in.count, group, d.offsets + instance * kOffsetPlanes * in.count);
    }
    write(d_shapes, kShapePlanes, in.count, group, d.shapes);
    write(d_harmonics, 3 * K, in.count, group, d.harmonics);
}

}  // namespace

void project_instances(Context& context, const Instances& in, const Conditions& conditions, const View& view,
                       float* footprints, float* colours) {
    int64_t ranges = divide_up(in.count, kGrain);
    with_coefficients(in.coefficients, [&](auto k) {
        parallel_for(context, ranges * divide_up(in.shown, kBatch), [&](int64_t task) {
            int64_t begin = task % ranges * kGrain;
            int first = int(task / ranges) * kBatch;
            for_each_group(begin, std::min<int64_t>(in.count, begin + kGrain), [&](Group group) {
                forward<k()>(in, conditions, view, group, first, std::min(in.shown, first + kBatch), footprints, colours);
            });
        });
    });
}

void project_instances_backward(Context& context, const Instances& in, const View& view, const float* footprints,
                                const float* d_footprints, const float* d_colours, const InstanceGradients& d) {
    int64_t size = 12 * int64_t(in.shown);
    std::vector<float> parts(divide_up(in.count, kGrain) * size);
    with_coefficients(in.coefficients, [&](auto k) {
        parallel_ranges(context, in.count, kGrain, [&](int64_t begin, int64_t end) {
            for_each_group(begin, end, [&](Group group) {
                float* d_poses = parts.data() + begin / kGrain * size;
                backward<k()>(in, view, group, {footprints, d_footprints, d_colours}, d, d_poses);
            });
        });
    });
    for (int64_t i = 0; i < size; ++i) {
        double total = 0;
        for (size_t at = i; at < parts.size(); at += size) total += parts[at];
        d.poses[i] = float(total);
    }
}

}  // namespace splat
