// Projection and colour, a vector of Gaussians at a time. The backward pass can take the Adam step
// itself, so that a training step never writes the Gaussians' gradients to memory.
#include <array>

#include "adam.h"
#include "group.h"
#include "threads.h"
// The lane type comes before the maths.
#include "../math/harmonics.h"
#include "../variants.h"

namespace splat {
namespace {

constexpr int kGrain = 1024;  // Gaussians per task. Fixed, as the pose's gradient is summed task by task.

// Each Gaussian's basis as a row, which lines up with its coefficients in memory.
template <int K>
SPLAT_FN void basis_rows(const Group& group, const Harmonics<K, Floats>& harmonics, float* rows) {
    std::array<Floats, K> basis;
    harmonics.basis(basis.data());
    group.to_rows<K>(basis, rows);
}

template <int K>
SPLAT_FN float weighted_sum(const float* a, const float* b) {
    typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
    Four fours = {};
    for (int k = 0; k + 4 <= K; k += 4) fours += *(const Four*)(a + k) * *(const Four*)(b + k);
    return (fours[0] + fours[2]) + (fours[1] + fours[3]) + (K % 4 ? a[K - 1] * b[K - 1] : 0.0f);
}

template <int K>
void project_range(const Gaussians& g, const Pose<Floats>& pose, const View& view, int64_t begin, int64_t end,
                   float* footprints, float* colours) {
    for_each_group(begin, end, [&](Group group) {
        Projection<Floats> projection(group.shape(g), pose, view);
        const Footprint<Floats>& f = projection.footprint;
        group.to_rows<kFootprintFloats>(
            {f.x, f.y, f.inverse_width, f.shear, f.inverse_height, f.opacity, f.depth, f.reach},
            footprints + group.first * kFootprintFloats);
        if (!colours) return;
        float* colour = colours + group.first * 3;
        std::fill_n(colour, group.size * 3, 0.0f);
        if (!any_above(f.reach, 0.0f)) return;
        float basis[kLanes * K];
        basis_rows(group, Harmonics<K, Floats>(projection.ray(pose)), basis);
        for (int lane = 0; lane < group.size; ++lane) {
            if (f.reach[lane] == 0.0f) continue;
            const float* sh = g.sh + (group.first + lane) * 3 * K;
            for (int c = 0; c < 3; ++c) {
                colour[lane * 3 + c] = maximum(0.5f + weighted_sum<K>(sh + c * K, basis + lane * K), 0.0f);
            }
        }
    });
}

// Takes the gradient of a parameter with Width values per Gaussian to its sink.
template <int Width>
class Outlet {
public:
    Outlet(const Sinks& sinks, const Sink& sink, float* values, int period = Width)
        : sink(sink), step(sinks.step), skip_unseen(sinks.skip_unseen), values(values) {
        fill_rates(sink, period, rates, kLanes * Width);
    }

    // `rows` must be zero where a Gaussian is not drawn.
    SPLAT_FN void take_rows(const Group& group, Floats reach, const float* rows) const {
        int64_t at = group.first * Width;
        if (sink.gradient) std::copy_n(rows, group.size * Width, sink.gradient + at);
        if (!sink.mean) return;
        auto run = [&](int from, int size) __attribute__((always_inline)) {
            adam_run(step, size, rates, rows + from, values + at + from, sink.mean + at + from, sink.square + at + from);
        };
        bool all_drawn = !any_above(reach > 0.0f ? Floats{} : all<Floats>(1.0f), 0.0f);
        if (group.size == kLanes && (all_drawn || !skip_unseen)) return run(0, kLanes * Width);
        for (int lane = 0; lane < group.size; ++lane) {
            if (reach[lane] > 0.0f || !skip_unseen) run(lane * Width, Width);
        }
    }

    SPLAT_FN void take(const Group& group, Floats reach, std::array<Floats, Width> columns) const {
        if (!sink.gradient && !sink.mean) return;
        for (Floats& column : columns) column = reach > 0.0f ? column : Floats{};
        float rows[kLanes * Width];
        group.to_rows<Width>(columns, rows);
        take_rows(group, reach, rows);
    }

private:
    Sink sink;
    AdamStep step;
    bool skip_unseen;
    float* values;
    float rates[kLanes * Width];
};

template <int K>
struct Backward {
    const Gaussians& g;
    const Pose<Floats>& pose;
    const View& view;
    const float *footprints, *colours, *d_footprints, *d_colours;
    const Sinks& sinks;
    Outlet<3> means{sinks, sinks.means, g.means}, log_scales{sinks, sinks.log_scales, g.log_scales};
    Outlet<4> wxyz{sinks, sinks.wxyz, g.wxyz};
    Outlet<1> logit_opacities{sinks, sinks.logit_opacities, g.logit_opacities};
    Outlet<3 * K> sh{sinks, sinks.sh, g.sh, K};

    // Writes the coefficients' gradient and returns the ray's.
    SPLAT_FN Vec3<Floats> colour_backward(const Group& group, Vec3<Floats> ray, Floats reach, float* d_sh) const {
        Harmonics<K, Floats> harmonics(ray);
        float basis[kLanes * K], d_basis[kLanes * K] = {};
        basis_rows(group, harmonics, basis);
        for (int lane = 0; lane < group.size; ++lane) {
            float* __restrict d_row = d_sh + lane * 3 * K;
            if (reach[lane] == 0.0f) {
                std::fill_n(d_row, 3 * K, 0.0f);
                continue;
            }
            SPLAT_UNROLL
            for (int c = 0; c < 3; ++c) {
                int64_t channel = (group.first + lane) * 3 + c;
                float d = colours[channel] > 0.0f ? d_colours[channel] : 0.0f;
                const float* __restrict coefficients = g.sh + channel * K;
#pragma omp simd
                for (int k = 0; k < K; ++k) {
                    d_row[c * K + k] = d * basis[lane * K + k];
                    d_basis[lane * K + k] += d * coefficients[k];
                }
            }
        }
        return harmonics.backward(Group::columns<K>(d_basis).data());
    }

    void run(const Group& group, Floats* d_pose_sums) const {
        static constexpr float kZeros[kLanes * 3 * K] = {};
        Floats reach = group.read<kFootprintFloats>(footprints)[kFootprintFloats - 1];
        Shape<Floats> d = {};
        float d_sh[kLanes * 3 * K];
        bool any_drawn = any_above(reach, 0.0f);
        if (any_drawn) {
            Shape<Floats> shape = group.shape(g);
            Projection<Floats> projection(shape, pose, view);
            Vec3<Floats> d_ray = d_colours ? colour_backward(group, projection.ray(pose), reach, d_sh) : Vec3<Floats>{};
            auto f = group.read<kFootprintFloats>(d_footprints);
            Pose<Floats> d_pose;
            projection.backward(shape, pose, view, {f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7]}, d_ray, d, d_pose);
            if (d_pose_sums) {
                Floats flat[12];
                flatten(d_pose, flat);
                for (int i = 0; i < 12; ++i) d_pose_sums[i] += reach > 0.0f ? flat[i] : Floats{};
            }
        }
        means.take(group, reach, {d.mean.x, d.mean.y, d.mean.z});
        log_scales.take(group, reach, {d.log_scale.x, d.log_scale.y, d.log_scale.z});
        wxyz.take(group, reach, {d.quaternion_w, d.quaternion_xyz.x, d.quaternion_xyz.y, d.quaternion_xyz.z});
        logit_opacities.take(group, reach, {d.logit_opacity});
        sh.take_rows(group, reach, any_drawn && d_colours ? d_sh : kZeros);
    }
};

}  // namespace

void project(Context& context, const Gaussians& g, const float* pose_rows, const View& view, float* footprints,
             float* colours) {
    Pose<Floats> pose = load_pose<Floats>(pose_rows);
    with_coefficients(g.coefficients, [&](auto k) {
        parallel_ranges(context, g.count, kGrain, [&](int64_t begin, int64_t end) {
            project_range<k()>(g, pose, view, begin, end, footprints, colours);
        });
    });
}

void project_backward(Context& context, const Gaussians& g, const float* pose_rows, const View& view,
                      const float* footprints, const float* colours, const float* d_footprints, const float* d_colours,
                      const Sinks& sinks, float* d_pose) {
    Pose<Floats> pose = load_pose<Floats>(pose_rows);
    std::vector<std::array<float, 12>> d_poses(d_pose ? divide_up(g.count, kGrain) : 0);
    with_coefficients(g.coefficients, [&](auto k) {
        const Backward<k()> backward{g, pose, view, footprints, colours, d_footprints, d_colours, sinks};
        parallel_ranges(context, g.count, kGrain, [&](int64_t begin, int64_t end) {
            Floats sums[12] = {};
            for_each_group(begin, end, [&](Group group) { backward.run(group, d_pose ? sums : nullptr); });
            for (int i = 0; d_pose && i < 12; ++i) d_poses[begin / kGrain][i] = sum(sums[i]);
        });
    });
    for (int i = 0; d_pose && i < 12; ++i) {
        double total = 0;
        for (const auto& part : d_poses) total += part[i];
        d_pose[i] = float(total);
    }
}

}  // namespace splat
