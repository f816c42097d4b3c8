// One Gaussian seen by one pinhole camera (EWA splatting, as standard 3DGS does it), and the gradient.
#pragma once

#include "../view.h"
#include "footprint.h"

namespace splat {

constexpr float kDilation = 0.3f;       // Variance in square pixels added to every footprint.
constexpr float kFrustumMargin = 0.15f; // The projection is linearised at most this share outside the picture.

// A Gaussian's stored parameters but for colour, or their gradients.
template <class F>
struct Shape {
    Vec3<F> mean, log_scale;
    F quaternion_w;
    Vec3<F> quaternion_xyz;
    F logit_opacity;
};

// camera_from_world, or its gradient. It may hold a scale.
template <class F>
struct Pose {
    Mat3<F> linear;
    Vec3<F> translation;
};

template <class F>
SPLAT_FN Pose<F> load_pose(const float* rows) {
    auto row = [&](int i) { return Vec3<F>{all<F>(rows[4 * i]), all<F>(rows[4 * i + 1]), all<F>(rows[4 * i + 2])}; };
    return {{row(0), row(1), row(2)}, {all<F>(rows[3]), all<F>(rows[7]), all<F>(rows[11])}};
}

// The twelve numbers of a pose, in the order that load_pose reads them.
template <class F>
SPLAT_FN void flatten(const Pose<F>& pose, F* rows) {
    auto put = [&](int i, Vec3<F> row, F last) {
        rows[4 * i] = row.x, rows[4 * i + 1] = row.y, rows[4 * i + 2] = row.z, rows[4 * i + 3] = last;
    };
    put(0, pose.linear.x, pose.translation.x);
    put(1, pose.linear.y, pose.translation.y);
    put(2, pose.linear.z, pose.translation.z);
}

// Holds the intermediate values, which the gradient needs too.
template <class F>
struct Projection {
    Footprint<F> footprint;
    Vec3<F> position;  // in the camera's frame

    F inverse_depth, slope_x, slope_y, held_x, held_y;
    F inverse_norm, w, sigmoid, variance_y, sharp_determinant, determinant;
    Vec3<F> xyz, scale;
    Mat3<F> rotation;
    Vec3<F> world_x, world_y;  // pixels per unit along the world's axes
    Vec3<F> local_x, local_y;  // the same along the Gaussian's axes
    Vec3<F> spread_x, spread_y, normal;  // the same per standard deviation, and their cross product

    SPLAT_FN Projection(const Shape<F>& shape, const Pose<F>& pose, const View& view) {
        position = pose.linear * shape.mean + pose.translation;
        inverse_depth = 1.0f / position.z;
        slope_x = position.x * inverse_depth;
        slope_y = position.y * inverse_depth;
        held_x = hold(slope_x, view.fx, view.cx, view.width);
        held_y = hold(slope_y, view.fy, view.cy, view.height);
        world_x = (pose.linear.x - pose.linear.z * held_x) * (view.fx * inverse_depth);
        world_y = (pose.linear.y - pose.linear.z * held_y) * (view.fy * inverse_depth);

        inverse_norm = 1.0f / root(shape.quaternion_w * shape.quaternion_w +
                                   dot(shape.quaternion_xyz, shape.quaternion_xyz));
        w = shape.quaternion_w * inverse_norm;
        xyz = shape.quaternion_xyz * inverse_norm;
        F x = xyz.x, y = xyz.y, z = xyz.z, x2 = x + x, y2 = y + y, z2 = z + z;
        rotation = {{1.0f - y * y2 - z * z2, x * y2 - w * z2, x * z2 + w * y2},
                    {x * y2 + w * z2, 1.0f - x * x2 - z * z2, y * z2 - w * x2},
                    {x * z2 - w * y2, y * z2 + w * x2, 1.0f - x * x2 - y * y2}};
        scale = {exponential(shape.log_scale.x), exponential(shape.log_scale.y), exponential(shape.log_scale.z)};
        local_x = world_x * rotation;
        local_y = world_y * rotation;
        spread_x = local_x * scale;
        spread_y = local_y * scale;

        // The determinant as a sum of squares, which cannot cancel to below zero.
        normal = cross(spread_x, spread_y);
        F sharp_x = dot(spread_x, spread_x);
        variance_y = dot(spread_y, spread_y) + kDilation;
        sharp_determinant = dot(normal, normal);
        determinant = sharp_determinant + kDilation * (sharp_x + variance_y);

        sigmoid = 1.0f / (1.0f + exponential(-shape.logit_opacity));
        F opacity = view.antialiased ? sigmoid * root(sharp_determinant / determinant) : sigmoid;
        opacity = minimum(all<F>(kMaxOpacity), opacity);
        F reach = root(2.0f * logarithm(maximum(opacity * (1.0f / kMinAlpha), all<F>(1.0f))));

        F centre_x = view.fx * slope_x + view.cx, centre_y = view.fy * slope_y + view.cy;
        F half_width = reach * root(sharp_x + kDilation), height = root(variance_y);
        // Every comparison fails on NaN, so a broken Gaussian is not drawn.
        auto drawn = (position.z > view.near) & (opacity > kMinAlpha) & (determinant < 1e36f) &
                     (absolute(centre_x - 0.5f * view.width) < 0.5f * view.width + half_width) &
                     (absolute(centre_y - 0.5f * view.height) < 0.5f * view.height + reach * height);
        auto kept = [&](F value) { return drawn ? value : F{}; };
        footprint = {kept(centre_x),
                     kept(centre_y),
                     kept(root(variance_y / determinant)),
                     kept(dot(spread_x, spread_y) / variance_y),
                     kept(1.0f / height),
                     kept(opacity),
                     kept(position.z),
                     kept(reach)};
    }

    // From the camera towards the Gaussian, in the world's axes. Not of unit length.
    SPLAT_FN Vec3<F> ray(const Pose<F>& pose) const { return position * pose.linear; }

    // Meaningful only where the Gaussian is drawn. The cap on opacity lets gradients through, so that an
    // opaque Gaussian can fade again.
    SPLAT_FN void backward(const Shape<F>& shape, const Pose<F>& pose, const View& view, const Footprint<F>& d,
                           Vec3<F> d_ray, Shape<F>& d_shape, Pose<F>& d_pose) const {
        const Footprint<F>& f = footprint;
        F d_log_opacity = d.opacity * f.opacity;
        F d_log_width = d.inverse_width * f.inverse_width;
        d_shape.logit_opacity = d_log_opacity * (1.0f - sigmoid);

        F d_determinant = -0.5f * (view.antialiased ? d_log_width + d_log_opacity : d_log_width) / determinant;
        F d_sharp = view.antialiased ? d_determinant + 0.5f * d_log_opacity / sharp_determinant : d_determinant;
        F d_xx = kDilation * d_determinant;
        F d_xy = d.shear / variance_y;
        F d_yy = d_xx + (0.5f * (d_log_width - d.inverse_height * f.inverse_height) - d.shear * f.shear) / variance_y;
        Vec3<F> d_normal = normal * (2.0f * d_sharp);
        Vec3<F> d_spread_x = cross(spread_y, d_normal) + spread_x * (2.0f * d_xx) + spread_y * d_xy;
        Vec3<F> d_spread_y = cross(d_normal, spread_x) + spread_y * (2.0f * d_yy) + spread_x * d_xy;
        d_shape.log_scale = d_spread_x * spread_x + d_spread_y * spread_y;

        // A small turn about the Gaussian's own axes multiplies its quaternion from the right.
        Vec3<F> d_local_x = d_spread_x * scale, d_local_y = d_spread_y * scale;
        Vec3<F> torque = (cross(d_local_x, local_x) + cross(d_local_y, local_y)) * (2.0f * inverse_norm);
        d_shape.quaternion_w = -dot(xyz, torque);
        d_shape.quaternion_xyz = torque * w + cross(xyz, torque);

        Vec3<F> d_world_x = rotation * d_local_x, d_world_y = rotation * d_local_y;
        Vec3<F> d_row_x = d_world_x * (view.fx * inverse_depth), d_row_y = d_world_y * (view.fy * inverse_depth);
        F d_slope_x = view.fx * d.x - (held_x == slope_x ? dot(d_row_x, pose.linear.z) : F{});
        F d_slope_y = view.fy * d.y - (held_y == slope_y ? dot(d_row_y, pose.linear.z) : F{});
        F d_log_depth = -(dot(d_world_x, world_x) + dot(d_world_y, world_y) + d_slope_x * slope_x + d_slope_y * slope_y);
        Vec3<F> d_position = Vec3<F>{d_slope_x, d_slope_y, d_log_depth} * inverse_depth + pose.linear * d_ray;
        d_position.z += d.depth;

        d_shape.mean = d_position * pose.linear;
        d_pose.translation = d_position;
        d_pose.linear = {shape.mean * d_position.x + d_ray * position.x + d_row_x,
                         shape.mean * d_position.y + d_ray * position.y + d_row_y,
                         shape.mean * d_position.z + d_ray * position.z - d_row_x * held_x - d_row_y * held_y};
    }

private:
    static SPLAT_FN F hold(F slope, float focal, float centre, int size) {
        float margin = kFrustumMargin * size;
        return clamp(slope, all<F>(-(centre + margin) / focal), all<F>((size - centre + margin) / focal));
    }
};

}  // namespace splat
