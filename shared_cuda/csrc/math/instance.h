// One Gaussian of a template as one instance shows it, and the gradient. It is projected in the template's frame,
// through camera_from_template, so its shape and its view-dependent colour turn with the instance at no cost.
#pragma once

#include "../kernels.h"
#include "harmonics.h"
#include "projection.h"

namespace splat {

// Whether an instance draws the Gaussian `index` of a template of `count`.
SPLAT_FN bool meets(const Conditions& conditions, int64_t instance, int64_t index, int64_t count) {
    bool met = true;
    SPLAT_UNROLL
    for (int i = 0; i < kConditions; ++i)
        met &= (conditions.of_gaussians[i * count + index] & conditions.of_instances[instance * kConditions + i]) != 0;
    return met;
}

// `shapes` and `offsets` hold the Gaussian's value in each plane. `coefficient(plane)` reads the harmonics.
template <int K, class F>
struct Member {
    Shape<F> shape;
    Projection<F> projection;

    SPLAT_FN Member(const F* shapes, const F* offsets, const Pose<F>& pose, const View& view)
        : shape{{shapes[0] + offsets[0], shapes[1] + offsets[1], shapes[2] + offsets[2]},
                {shapes[3], shapes[4], shapes[5]},
                shapes[6],
                {shapes[7], shapes[8], shapes[9]},
                shapes[10] + offsets[6]},
          projection(shape, pose, view) {}

    // Zero where it is not drawn.
    template <class Read>
    SPLAT_FN void colour(const Read& coefficient, const F* offsets, const Pose<F>& pose, F* rgb) const {
        F basis[K];
        Harmonics<K, F>(projection.ray(pose)).basis(basis);
        SPLAT_UNROLL
        for (int c = 0; c < 3; ++c) rgb[c] = where_drawn(maximum(channel(c, coefficient, offsets, basis), F{}));
    }

    // Calls add_shape(plane, gradient) and add_coefficient(plane, gradient) once for each of the template's planes,
    // and writes kOffsetPlanes values to `d_offsets` and twelve to `d_pose`. All are zero where it is not drawn.
    template <class Read, class AddShape, class AddCoefficient>
    SPLAT_FN void backward(const Read& coefficient, const F* offsets, const Pose<F>& pose, const View& view,
                           const Footprint<F>& d_footprint, const F* d_rgb, const AddShape& add_shape,
                           const AddCoefficient& add_coefficient, F* d_offsets, F* d_pose) const {
        Harmonics<K, F> harmonics(projection.ray(pose));
        F basis[K], d_basis[K] = {};
        harmonics.basis(basis);
        SPLAT_UNROLL
        for (int c = 0; c < 3; ++c) {
            F d = channel(c, coefficient, offsets, basis) > 0.0f ? d_rgb[c] : F{};
            d_offsets[3 + c] = where_drawn(d * basis[0]);
            SPLAT_UNROLL
            for (int k = 0; k < K; ++k) {
                add_coefficient(c * K + k, where_drawn(d * basis[k]));
                d_basis[k] += d * coefficient(c * K + k);
            }
        }
        Shape<F> d;
        Pose<F> d_placed;
        projection.backward(shape, pose, view, d_footprint, harmonics.backward(d_basis), d, d_placed);
        F flat[kShapePlanes] = {d.mean.x,           d.mean.y,           d.mean.z,       d.log_scale.x,
                                d.log_scale.y,      d.log_scale.z,      d.quaternion_w, d.quaternion_xyz.x,
                                d.quaternion_xyz.y, d.quaternion_xyz.z, d.logit_opacity};
        SPLAT_UNROLL
        for (int plane = 0; plane < kShapePlanes; ++plane) add_shape(plane, flat[plane] = where_drawn(flat[plane]));
        d_offsets[0] = flat[0], d_offsets[1] = flat[1], d_offsets[2] = flat[2], d_offsets[6] = flat[10];
        flatten(d_placed, d_pose);
        SPLAT_UNROLL
        for (int i = 0; i < 12; ++i) d_pose[i] = where_drawn(d_pose[i]);
    }

private:
    SPLAT_FN F where_drawn(F value) const { return projection.footprint.reach > 0.0f ? value : F{}; }

    template <class Read>
    static SPLAT_FN F channel(int c, const Read& coefficient, const F* offsets, const F* basis) {
        F value = 0.5f + offsets[3 + c] * basis[0];
        SPLAT_UNROLL
        for (int k = 0; k < K; ++k) value += coefficient(c * K + k) * basis[k];
        return value;
    }
};

}  // namespace splat
