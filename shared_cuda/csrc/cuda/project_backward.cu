// The gradient of projection and colour, with the Adam step in the same pass: each parameter and each moment is read
// once and written once, by consecutive lanes, and no gradient goes to memory. Bandwidth bounds this kernel, so each
// stage issues all of its loads before its first store.
#include "../math/adam.h"
#include "pieces.h"

namespace splat {
namespace {

struct Arrays {
    const float *pose, *footprints, *colours, *d_footprints, *d_colours;
    float* d_pose;
};

// A bit for each of the warp's Gaussians.
struct Lanes {
    uint32_t present, drawn;
};

template <int K>
struct Exchange {
    Pieces<K> pieces;
    Slot d_colours[kWarp];
    float rows[11 * kWarp];  // the gradients of the other four parameters, as they lie in memory
};

// Sends the harmonics' gradient to its sink. Each slot holds a piece of the basis, and is left with its gradient.
template <int K, bool Wide>
SPLAT_FN void stream_harmonics(Exchange<K>& exchange, Lanes lanes, float* sh, const Sink& sink, const AdamStep& step) {
    using P = Pieces<K>;
    using Values = Run<P::kSize, Wide>;
    for (int round = 0; round < P::kCount; ++round) {
        typename P::Turn turn(round);
        if (!(lanes.present >> turn.owner & 1)) continue;
        bool stepped = sink.mean, drawn = lanes.drawn >> turn.owner & 1;
        Values values[3] = {}, means[3] = {}, squares[3] = {};
        SPLAT_UNROLL
        for (int c = 0; c < 3; ++c) {
            int64_t at = turn.offset + c * K;
            if (stepped || drawn) values[c] = Values::load(sh + at);
            if (stepped) means[c] = Values::load(sink.mean + at), squares[c] = Values::load(sink.square + at);
        }
        Slot basis = exchange.pieces.slots[turn.slot], d_colour = exchange.d_colours[turn.owner], d_basis = {};
        SPLAT_UNROLL
        for (int c = 0; c < 3; ++c) {
            Values gradient;
            SPLAT_UNROLL
            for (int i = 0; i < P::kSize; ++i) {
                gradient.at[i] = d_colour.at[c] * basis.at[i];
                d_basis.at[i] += d_colour.at[c] * values[c].at[i];
                float rate = i == 0 && turn.piece == 0 ? sink.leading_rate : sink.rate;
                adam_update(step, rate, gradient.at[i], values[c].at[i], means[c].at[i], squares[c].at[i]);
            }
            int64_t at = turn.offset + c * K;
            if (sink.gradient) gradient.store(sink.gradient + at);
            if (stepped) values[c].store(sh + at), means[c].store(sink.mean + at), squares[c].store(sink.square + at);
        }
        exchange.pieces.slots[turn.slot] = d_basis;
    }
}

// Sends the gradient of a parameter with Width values for each Gaussian to its sink.
template <int Width>
SPLAT_FN void stream_rows(const float* rows, Lanes lanes, float* parameter, const Sink& sink, const AdamStep& step) {
    int64_t first = (thread_index() - lane_index()) * Width;
    auto among = [](uint32_t set, int at) { return set >> (at / Width) & 1; };
    uint32_t stepped = sink.mean ? lanes.present : 0;
    float values[Width] = {}, means[Width] = {}, squares[Width] = {};
    SPLAT_UNROLL
    for (int i = 0; i < Width; ++i) {
        int at = i * kWarp + lane_index();
        if (!among(stepped, at)) continue;
        values[i] = parameter[first + at], means[i] = sink.mean[first + at], squares[i] = sink.square[first + at];
    }
    SPLAT_UNROLL
    for (int i = 0; i < Width; ++i) {
        int at = i * kWarp + lane_index();
        if (sink.gradient && among(lanes.present, at)) sink.gradient[first + at] = rows[at];
        if (!among(stepped, at)) continue;
        adam_update(step, at % Width ? sink.rate : sink.leading_rate, rows[at], values[i], means[i], squares[i]);
        parameter[first + at] = values[i], sink.mean[first + at] = means[i], sink.square[first + at] = squares[i];
    }
}

// Returns the ray's gradient.
template <int K, bool Wide>
SPLAT_FN Vec3<float> colour_backward(Exchange<K>& exchange, Lanes lanes, const Gaussians& g, const View& view,
                                     const Arrays& in, const Sinks& sinks) {
    using P = Pieces<K>;
    int64_t index = thread_index();
    bool coloured = in.d_colours && (lanes.drawn >> lane_index() & 1);
    Vec3<float> ray = {};
    float basis[K] = {};
    Slot d_colour = {};
    if (coloured) {
        // The compiler drops all of the projection but the position.
        Pose<float> pose = load_pose<float>(in.pose);
        ray = Projection<float>(load_shape(g, index), pose, view).ray(pose);
        Harmonics<K, float>(ray).basis(basis);
        SPLAT_UNROLL
        for (int c = 0; c < 3; ++c) {
            float d = in.d_colours[3 * index + c];
            d_colour.at[c] = in.colours[3 * index + c] > 0.0f ? d : 0.0f;
        }
    }
    exchange.pieces.put_basis(basis);
    exchange.d_colours[lane_index()] = d_colour;
    __syncwarp();
    stream_harmonics<K, Wide>(exchange, lanes, g.sh, sinks.sh, sinks.step);
    __syncwarp();
    if (!coloured) return {};
    float d_basis[K];
    SPLAT_UNROLL
    for (int piece = 0; piece < P::kCount; ++piece) {
        Slot slot = exchange.pieces.own(piece);
        SPLAT_UNROLL
        for (int i = 0; i < P::kSize; ++i) d_basis[piece * P::kSize + i] = slot.at[i];
    }
    return Harmonics<K, float>(ray).backward(d_basis);
}

template <int K, bool Wide>
__global__ void __launch_bounds__(kProjectBlock, 4) project_and_step(Gaussians g, View view, Arrays in, Sinks sinks) {
    using PerWarp = Exchange<K>[kProjectWarps];
    SPLAT_SHARED(PerWarp, per_warp);
    Exchange<K>& exchange = per_warp[warp_index()];
    int64_t index = thread_index();
    int lane = lane_index();
    bool drawn = index < g.count && in.footprints[(index + 1) * kFootprintFloats - 1] > 0.0f;
    Lanes lanes = {__ballot_sync(kAllLanes, index < g.count), __ballot_sync(kAllLanes, drawn)};

    Vec3<float> d_ray = colour_backward<K, Wide>(exchange, lanes, g, view, in, sinks);
    Shape<float> d = {};
    Pose<float> d_pose = {};
    if (drawn) {
        Pose<float> pose = load_pose<float>(in.pose);
        Shape<float> shape = load_shape(g, index);
        Projection<float>(shape, pose, view).backward(shape, pose, view, load_footprint(in.d_footprints, index), d_ray, d, d_pose);
    }
    if (in.d_pose && lanes.drawn) {
        float flat[12];
        flatten(d_pose, flat);
        float total = sum_per_lane(flat);
        if (lane < 12) atomicAdd(in.d_pose + lane, total);
    }

    float *means = exchange.rows, *log_scales = means + 3 * kWarp, *wxyz = log_scales + 3 * kWarp, *opacities = wxyz + 4 * kWarp;
    Run<3, false>{{d.mean.x, d.mean.y, d.mean.z}}.store(means + 3 * lane);
    Run<3, false>{{d.log_scale.x, d.log_scale.y, d.log_scale.z}}.store(log_scales + 3 * lane);
    Run<4, false>{{d.quaternion_w, d.quaternion_xyz.x, d.quaternion_xyz.y, d.quaternion_xyz.z}}.store(wxyz + 4 * lane);
    opacities[lane] = d.logit_opacity;
    __syncwarp();
    stream_rows<3>(means, lanes, g.means, sinks.means, sinks.step);
    stream_rows<3>(log_scales, lanes, g.log_scales, sinks.log_scales, sinks.step);
    stream_rows<4>(wxyz, lanes, g.wxyz, sinks.wxyz, sinks.step);
    stream_rows<1>(opacities, lanes, g.logit_opacities, sinks.logit_opacities, sinks.step);
}

}  // namespace

void project_backward(Context& context, const Gaussians& g, const float* pose, const View& view, const float* footprints,
                      const float* colours, const float* d_footprints, const float* d_colours, const Sinks& sinks,
                      float* d_pose) {
    require_aligned_footprints(d_footprints);
    if (d_pose) clear(context, d_pose, 12);
    Arrays arrays = {pose, footprints, colours, d_footprints, d_colours, d_pose};
    with_pieces(g.coefficients, aligned(g.sh, sinks.sh.gradient, sinks.sh.mean, sinks.sh.square), [&](auto k, auto wide) {
        launch(context, project_and_step<decltype(k)::value, decltype(wide)::value>, g.count, kProjectBlock, g, view,
               arrays, sinks);
    });
}

}  // namespace splat
