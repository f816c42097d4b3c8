// The first K real spherical harmonics (K = 1, 4, 9 or 16), in the order and signs of splat files.
// A colour channel is max(0, 0.5 + sum of coefficient * basis).
#pragma once

#include "algebra.h"

namespace splat {

template <int K, class F>
struct Harmonics {
    static constexpr float k0 = 0.28209479177f, k1 = 0.48860251190f;
    static constexpr float k2a = 1.09254843059f, k2b = 0.31539156525f, k2c = 0.54627421530f;
    static constexpr float k3a = 0.59004358993f, k3b = 2.89061144264f, k3c = 0.45704579946f;
    static constexpr float k3d = 0.37317633259f, k3e = 1.44530572132f;

    F inverse_length;
    Vec3<F> direction;

    SPLAT_FN explicit Harmonics(Vec3<F> ray)
        : inverse_length(1.0f / root(dot(ray, ray))), direction(ray * inverse_length) {}

    SPLAT_FN void basis(F* b) const {
        [[maybe_unused]] F x = direction.x, y = direction.y, z = direction.z, xx = x * x, yy = y * y, zz = z * z;
        b[0] = all<F>(k0);
        if constexpr (K > 1) {
            b[1] = -k1 * y;
            b[2] = k1 * z;
            b[3] = -k1 * x;
        }
        if constexpr (K > 4) {
            b[4] = k2a * x * y;
            b[5] = -k2a * y * z;
            b[6] = k2b * (3.0f * zz - 1.0f);
            b[7] = -k2a * x * z;
            b[8] = k2c * (xx - yy);
        }
        if constexpr (K > 9) {
            b[9] = -k3a * y * (3.0f * xx - yy);
            b[10] = k3b * x * y * z;
            b[11] = -k3c * y * (5.0f * zz - 1.0f);
            b[12] = k3d * z * (5.0f * zz - 3.0f);
            b[13] = -k3c * x * (5.0f * zz - 1.0f);
            b[14] = k3e * z * (xx - yy);
            b[15] = -k3a * x * (xx - 3.0f * yy);
        }
    }

    // The ray's gradient, from that of the basis.
    SPLAT_FN Vec3<F> backward(const F* d) const {
        if constexpr (K == 1) {
            return {F{}, F{}, F{}};
        } else {
            [[maybe_unused]] F x = direction.x, y = direction.y, z = direction.z;
            Vec3<F> g = {-k1 * d[3], -k1 * d[1], k1 * d[2]};
            if constexpr (K > 4) {
                g.x += k2a * (y * d[4] - z * d[7] + x * d[8]);
                g.y += k2a * (x * d[4] - z * d[5] - y * d[8]);
                g.z += 6.0f * k2b * z * d[6] - k2a * (y * d[5] + x * d[7]);
            }
            if constexpr (K > 9) {
                F xy2 = 2.0f * x * y, difference = x * x - y * y, band = 5.0f * z * z - 1.0f;
                g.x += k3b * z * (y * d[10] + x * d[14]) - 3.0f * k3a * (xy2 * d[9] + difference * d[15]) -
                       k3c * band * d[13];
                g.y += k3b * z * (x * d[10] - y * d[14]) - 3.0f * k3a * (difference * d[9] - xy2 * d[15]) -
                       k3c * band * d[11];
                g.z += k3e * (xy2 * d[10] + difference * d[14]) - 10.0f * k3c * z * (y * d[11] + x * d[13]) +
                       3.0f * k3d * band * d[12];
            }
            return (g - direction * dot(g, direction)) * inverse_length;
        }
    }
};

}  // namespace splat
