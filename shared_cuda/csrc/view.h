// A pinhole camera but for its pose, which stays in device memory so that it can be optimised there.
#pragma once

namespace splat {

struct View {
    float fx, fy, cx, cy;
    int width, height;
    float near;
    bool antialiased;
};

}  // namespace splat
