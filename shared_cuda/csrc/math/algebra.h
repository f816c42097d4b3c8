// Small vectors and matrices of lanes.
#pragma once

#include "lane.h"

namespace splat {

template <class F>
SPLAT_FN F clamp(F x, F low, F high) {
    return minimum(maximum(x, low), high);
}

template <class F>
struct Vec3 {
    F x, y, z;
};

template <class F>
SPLAT_FN Vec3<F> operator+(Vec3<F> a, Vec3<F> b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z};
}

template <class F>
SPLAT_FN Vec3<F> operator-(Vec3<F> a, Vec3<F> b) {
    return {a.x - b.x, a.y - b.y, a.z - b.z};
}

template <class F>
SPLAT_FN Vec3<F> operator*(Vec3<F> a, F b) {
    return {a.x * b, a.y * b, a.z * b};
}

template <class F>
SPLAT_FN Vec3<F> operator*(Vec3<F> a, Vec3<F> b) {
    return {a.x * b.x, a.y * b.y, a.z * b.z};
}

template <class F>
SPLAT_FN F dot(Vec3<F> a, Vec3<F> b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

template <class F>
SPLAT_FN Vec3<F> cross(Vec3<F> a, Vec3<F> b) {
    return {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

// A 3x3 matrix, by rows.
template <class F>
struct Mat3 {
    Vec3<F> x, y, z;
};

template <class F>
SPLAT_FN Vec3<F> operator*(const Mat3<F>& m, Vec3<F> column) {
    return {dot(m.x, column), dot(m.y, column), dot(m.z, column)};
}

template <class F>
SPLAT_FN Vec3<F> operator*(Vec3<F> row, const Mat3<F>& m) {
    return m.x * row.x + m.y * row.y + m.z * row.z;
}

}  // namespace splat
