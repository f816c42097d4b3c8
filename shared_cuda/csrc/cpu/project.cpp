// Projection and colour, a vector of Gaussians at a time. The backward pass can take the Adam step
// itself, so that a training step never writes the Gaussians' gradients to memory.
#include <array>
#include <numeric>

#include "adam.h"
#include "group.h"
#include "threads.h"
// The lane type comes before the maths.
#include "../math/harmonics.h"
#include "../variants.h"

namespace splat {
namespace {

constexpr int kGrain = 1024;   // Gaussians per task. Fixed, as the pose's gradient is summed task by task.
constexpr int kAhead = 2;      // vectors of Gaussians, by which memory is asked for early
constexpr int kResting = 128;  // Gaussians that take their idle steps at the same time

// Tells at little cost that none of a vector of Gaussians is drawn, as is true of most in a room.
class Frustum {
public:
    Frustum(const Pose<Floats>& pose, const View& view)
        : pose(pose), near(view.near), x(side(pose.linear.x, view.fx, view.cx, view.width)),
          y(side(pose.linear.y, view.fy, view.cy, view.height)) {}

    SPLAT_FN bool may_show(const Group& group, const Gaussians& g) const {
        auto mean = group.read<3>(g.means), scale = group.read<3>(g.log_scales);
        Vec3<Floats> p = pose.linear * Vec3<Floats>{mean[0], mean[1], mean[2]} + pose.translation;
        Floats size = exponential(maximum(maximum(scale[0], scale[1]), scale[2]));
        auto beyond = [&](const Side& s, Floats offset) SPLAT_INLINE {
            return absolute(s.focal * offset + s.shift * p.z) > s.half * p.z + s.spread * size;
        };
        return any_above(((p.z < near) | beyond(x, p.x) | beyond(y, p.y)) ? Floats{} : all<Floats>(1.0f), 0.0f);
    }

private:
    // More than the deviations that a footprint reaches, and than the pixels that its dilation adds.
    static constexpr float kReach = 3.4f, kSlack = 2.5f;

    struct Side {
        float focal, shift, half;
        float spread;  // The most pixels that a Gaussian of size 1 reaches at depth 1.
    };

    Side side(Vec3<Floats> axis, float focal, float centre, int size) const {
        auto length = [](Vec3<Floats> row) { return root(dot(row, row)[0]); };
        float shift = centre - 0.5f * size, farthest = absolute(shift) + (0.5f + kFrustumMargin) * size;
        return {focal, shift, 0.5f * size + kSlack, kReach * (focal * length(axis) + farthest * length(pose.linear.z))};
    }

    const Pose<Floats> pose;
    const float near;
    const Side x, y;
};

template <int K>
void project_range(const Gaussians& g, const Pose<Floats>& pose, const View& view, int64_t begin, int64_t end,
                   float* footprints, float* colours) {
    const Frustum frustum(pose, view);
    bool shown[kGrain / kLanes];
    auto place = [&](Group group) { return shown + (group.first - begin) / kLanes; };
    for_each_group(begin, end, [&](Group group) { *place(group) = frustum.may_show(group, g); });
    for_each_group(begin, end, [&](Group group) {
        if (!*place(group)) {
            group.write(Footprint<Floats>{}, footprints);
            if (colours) group.write<3>({}, colours);
            return;
        }
        Projection<Floats> projection(group.shape(g), pose, view);
        group.write(projection.footprint, footprints);
        if (!colours) return;
        Floats reach = projection.footprint.reach;
        std::array<Floats, 3> rgb = {};
        if (any_above(reach, 0.0f)) {
            prefetch(g.sh + (group.first + kAhead * kLanes) * 3 * K, kLanes * 3 * K);
            Floats basis[K];
            Harmonics<K, Floats>(projection.ray(pose)).basis(basis);
            auto sh = group.read<3 * K>(g.sh);
            SPLAT_UNROLL
            for (int c = 0; c < 3; ++c) {
                Floats value = all<Floats>(0.5f);
                SPLAT_UNROLL
                for (int k = 0; k < K; ++k) value += sh[c * K + k] * basis[k];
                rgb[c] = reach > 0.0f ? maximum(value, Floats{}) : Floats{};
            }
        }
        group.write<3>(rgb, colours);
    });
}

// One Adam step that equals `idle_steps` steps without a gradient, as long as epsilon is negligible.
struct IdleSteps {
    AdamStep step;
    float rate_factor = 1.0f;  // the sum of those steps, in units of the last

    explicit IdleSteps(const Sinks& sinks) : step(sinks.step) {
        const AdamStep& one = sinks.step;
        for (const Sink& sink : {sinks.means, sinks.log_scales, sinks.wxyz, sinks.logit_opacities, sinks.sh}) {
            if (sink.gradient) step.idle_steps = 1;  // It must be written every time.
        }
        if (one.beta1 == 0.0f || one.beta2 == 0.0f) step.idle_steps = 1;
        for (int i = 1; i < step.idle_steps; ++i) {
            step.beta1 *= one.beta1;
            step.beta2 *= one.beta2;
            rate_factor = rate_factor * root(one.beta2) / one.beta1 + 1.0f;
        }
    }

    // Whether this step is that Gaussian's turn.
    SPLAT_FN bool due(int64_t index) const { return uint32_t(index / kResting + step.turn) % step.idle_steps == 0; }
};

template <int Width>
SPLAT_FN void write_drawn(Floats reach, std::array<Floats, Width> columns, float* rows) {
    for (Floats& column : columns) column = reach > 0.0f ? column : Floats{};
    write_columns<Width>(columns.data(), rows_at<Width>(rows));
}

// Takes the gradient of a parameter with Width values per Gaussian to its sink, up to kLanes rows at a time.
template <int Width>
class Outlet {
public:
    Outlet(const Sink& sink, const IdleSteps& idle, float* values, int period = Width)
        : sink(sink), idle_step(idle.step), values(values) {
        fill_rates(sink, period, rates, kLanes * Width);
        for (int i = 0; i < kLanes * Width; ++i) idle_rates[i] = rates[i] * idle.rate_factor;
    }

    SPLAT_FN void take(const AdamStep& step, int64_t first, int count, const float* rows) const {
        send(step, rates, first, count, rows);
    }

    // The same for a vector of Gaussians, of which those that are not drawn get no gradient.
    SPLAT_FN void take(const AdamStep& step, const Group& group, Floats reach,
                       const std::array<Floats, Width>& columns) const {
        alignas(64) float rows[kLanes * Width];
        write_drawn<Width>(reach, columns, rows);
        if (group.size == kLanes) take(step, group.first, kLanes, rows);
        else send_some(step, rates, group, rows);
    }

    void take_idle_steps(const Group& group) const {
        static constexpr float kZeros[kLanes * Width] = {};
        send_some(idle_step, idle_rates, group, kZeros);
    }

    // Asks the cache for what `take` will need.
    SPLAT_FN void fetch(int64_t first, int count) const {
        if (!sink.mean) return;
        int64_t at = first * Width, size = count * Width;
        prefetch(values + at, size), prefetch(sink.mean + at, size), prefetch(sink.square + at, size);
    }

private:
    SPLAT_FN void send(const AdamStep& step, const float* each, int64_t first, int count, const float* rows) const {
        int64_t at = first * Width;
        if (sink.gradient) std::copy_n(rows, count * Width, sink.gradient + at);
        if (sink.mean) adam_run(step, count * Width, each, rows, values + at, sink.mean + at, sink.square + at);
    }

    __attribute__((noinline)) void send_some(const AdamStep& step, const float* each, const Group& group,
                                             const float* rows) const {
        send(step, each, group.first, group.size, rows);
    }

    Sink sink;
    AdamStep idle_step;
    float* values;
    float rates[kLanes * Width], idle_rates[kLanes * Width];
};

template <int K>
struct Backward {
    const Gaussians& g;
    const Pose<Floats>& pose;
    const View& view;
    const float *footprints, *colours, *d_footprints, *d_colours;
    const Sinks& sinks;
    IdleSteps idle{sinks};
    Outlet<3> means{sinks.means, idle, g.means}, log_scales{sinks.log_scales, idle, g.log_scales};
    Outlet<4> wxyz{sinks.wxyz, idle, g.wxyz};
    Outlet<1> logit_opacities{sinks.logit_opacities, idle, g.logit_opacities};
    Outlet<3 * K> sh{sinks.sh, idle, g.sh, K};

    // Sends the coefficients' gradient to its sink and returns the ray's. Adam's divisions hide the rest of the loop.
    SPLAT_FN Vec3<Floats> colour_backward(const Group& group, int64_t ahead, Vec3<Floats> ray, Floats reach) const {
        constexpr int kTurn = kLanes / std::gcd(3 * K, kLanes);  // Gaussians whose coefficients fill whole vectors
        Harmonics<K, Floats> harmonics(ray);
        alignas(64) float basis[kLanes * K], d_basis[kLanes * K];
        std::array<Floats, K> columns;
        harmonics.basis(columns.data());
        write_drawn<K>(reach, columns, basis);
        auto rgb = group.read<3>(colours), d_rgb = group.read<3>(d_colours);
        for (int c = 0; c < 3; ++c) d_rgb[c] = rgb[c] > 0.0f ? d_rgb[c] : Floats{};
        const AdamStep step = sinks.step;
        auto turn = [&](int first, auto count) SPLAT_INLINE {
            alignas(64) float d_sh[kTurn * 3 * K];
            sh.fetch(ahead + first, kTurn);
            for (int lane = first; lane < first + count; ++lane) {
                float* __restrict d_row = d_sh + (lane - first) * 3 * K;
                const float* __restrict row = g.sh + (group.first + lane) * 3 * K;
                float red = d_rgb[0][lane], green = d_rgb[1][lane], blue = d_rgb[2][lane];
#pragma omp simd
                for (int k = 0; k < K; ++k) {
                    float weight = basis[lane * K + k];
                    d_row[k] = red * weight, d_row[K + k] = green * weight, d_row[2 * K + k] = blue * weight;
                    d_basis[lane * K + k] = red * row[k] + green * row[K + k] + blue * row[2 * K + k];
                }
            }
            sh.take(step, group.first + first, count, d_sh);
        };
        int lane = 0;
        for (; lane + kTurn <= group.size; lane += kTurn) turn(lane, std::integral_constant<int, kTurn>{});
        if (lane < group.size) turn(lane, group.size - lane);
        std::fill(d_basis + group.size * K, d_basis + kLanes * K, 0.0f);
        return harmonics.backward(read_columns<K>(rows_at<K>(d_basis)).data());
    }

    // Of a vector of Gaussians of which some are drawn. Another one begins at `ahead`, and is soon to follow.
    SPLAT_FN void step_drawn(const Group& group, int64_t ahead, Floats* d_pose_sums) const {
        Footprint<Floats> footprint = group.footprint(footprints);
        Floats reach = footprint.reach;
        Shape<Floats> shape = group.shape(g), d;
        Projection<Floats> projection(shape, pose, view);
        projection.footprint = footprint;  // so that it is not worked out again
        Vec3<Floats> d_ray = {};
        if (d_colours) d_ray = colour_backward(group, ahead, projection.ray(pose), reach);
        else if (idle.due(group.first)) sh.take_idle_steps(group);
        Pose<Floats> d_pose;
        projection.backward(shape, pose, view, group.footprint(d_footprints), d_ray, d, d_pose);
        if (d_pose_sums) {
            Floats flat[12];
            flatten(d_pose, flat);
            for (int i = 0; i < 12; ++i) d_pose_sums[i] += reach > 0.0f ? flat[i] : Floats{};
        }
        const AdamStep step = sinks.step;
        means.take(step, group, reach, {d.mean.x, d.mean.y, d.mean.z});
        log_scales.take(step, group, reach, {d.log_scale.x, d.log_scale.y, d.log_scale.z});
        wxyz.take(step, group, reach, {d.quaternion_w, d.quaternion_xyz.x, d.quaternion_xyz.y, d.quaternion_xyz.z});
        logit_opacities.take(step, group, reach, {d.logit_opacity});
    }

    // Of at most kGrain Gaussians.
    void run(int64_t begin, int64_t end, Floats* d_pose_sums) const {
        Group drawn[kGrain / kLanes];
        int count = 0;
        for_each_group(begin, end, [&](Group group) {
            if (any_above(group.footprint(footprints).reach, 0.0f)) {
                drawn[count++] = group;
            } else if (idle.due(group.first)) {
                means.take_idle_steps(group), log_scales.take_idle_steps(group), wxyz.take_idle_steps(group);
                logit_opacities.take_idle_steps(group), sh.take_idle_steps(group);
            }
        });
        for (int i = 0; i < count; ++i) {
            // Memory works while the gradients are worked out.
            int64_t ahead = i + kAhead < count ? drawn[i + kAhead].first : drawn[i].first + kAhead * kLanes;
            means.fetch(ahead, kLanes), log_scales.fetch(ahead, kLanes), wxyz.fetch(ahead, kLanes);
            logit_opacities.fetch(ahead, kLanes);
            prefetch(d_footprints + ahead * kFootprintFloats, kLanes * kFootprintFloats);
            step_drawn(drawn[i], ahead, d_pose_sums);
        }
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
            backward.run(begin, end, d_pose ? sums : nullptr);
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
