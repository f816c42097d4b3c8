// What every back end implements. Each is linked with bindings.cpp into a Python module of its own.
// Arrays are dense and row-major, and lie in the back end's memory. Outputs arrive uninitialised.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <vector>

#include "view.h"

namespace splat {

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

// How many bits tell `count` things apart.
inline int bits_for(int64_t count) {
    int bits = 0;
    while (int64_t(1) << bits < count) ++bits;
    return bits;
}

// Where a call runs. Memory comes from torch, aligned to 64 bytes.
struct Context {
    int threads = 1;         // CPU
    void* stream = nullptr;  // CUDA

    // Memory that lasts until the call returns.
    template <class T>
    T* scratch(size_t count) {
        return static_cast<T*>(allocate(count * sizeof(T), false));
    }
    // Memory that becomes the next buffer of the call's Trace.
    template <class T>
    T* keep(size_t count) {
        return static_cast<T*>(allocate(count * sizeof(T), true));
    }

protected:
    virtual void* allocate(size_t bytes, bool kept) = 0;
};

// What `blend` kept, in the order it asked for it. Only the back end that wrote it knows its layout.
using Trace = std::vector<void*>;

struct Gaussians {
    int count;
    int coefficients;  // per colour channel: 1, 4, 9 or 16
    float* means;      // (count, 3)
    float* log_scales; // (count, 3)
    float* wxyz;       // (count, 4)
    float* logit_opacities;
    float* sh;         // (count, 3, coefficients)
};

// Bias correction is already folded into `epsilon` and into the rates.
struct AdamStep {
    float beta1, beta2, epsilon;
    // Gaussians that are out of view may take so many steps at once, each when its `turn` has come.
    int idle_steps = 1, turn = 0;
};

// Where one parameter's gradient goes: into `gradient`, or straight into an Adam step, or nowhere.
struct Sink {
    float* gradient = nullptr;
    float* mean = nullptr;
    float* square = nullptr;
    float rate = 0;
    float leading_rate = 0;  // for the first value along the parameter's last axis
};

struct Sinks {
    Sink means, log_scales, wxyz, logit_opacities, sh;
    AdamStep step;
};

// `pose` is camera_from_world, (3, 4). Writes footprints (count, 8) and, unless null, colours (count, 3).
// Both are zero for a Gaussian that is not drawn.
void project(Context&, const Gaussians&, const float* pose, const View&, float* footprints, float* colours);

// `colours` and `d_colours` are null together. `d_pose` is (3, 4), or null.
void project_backward(Context&, const Gaussians&, const float* pose, const View&, const float* footprints,
                      const float* colours, const float* d_footprints, const float* d_colours, const Sinks&,
                      float* d_pose);

// Rows of one value per Gaussian. An integer stands for itself times its row's step.
struct Planes {
    const void* values;
    const float* steps;  // null for floats
    int bytes;           // of a value: 4 for float, 2 for int16, 1 for int8
};

constexpr int kShapePlanes = 11;  // mean 3, log_scale 3, wxyz 4, logit_opacity 1
constexpr int kOffsetPlanes = 7;  // added to the mean 3, to the constant harmonics 3, and to the logit_opacity 1

constexpr int kConditions = 2;

// A condition is a set of cases, with a bit for each. An instance draws a Gaussian if the two share a case in every
// condition. With null pointers, all are drawn.
struct Conditions {
    const int64_t* of_gaussians = nullptr;  // (kConditions, count)
    const int64_t* of_instances = nullptr;  // (shown, kConditions)
};

// One template, and those of its instances that a view is to draw.
struct Instances {
    int count;         // Gaussians in the template
    int coefficients;
    int shown;         // instances
    Planes shapes;     // (kShapePlanes, count)
    Planes harmonics;  // (3, coefficients, count)
    Planes offsets;    // (all instances, kOffsetPlanes, count)
    const int64_t* places;  // (shown): where in `offsets` each one is
    const float* poses;     // (shown, 3, 4): camera_from_template
};

// Floats, laid out like the arrays that they are the gradients of. `offsets` covers the shown instances alone.
struct InstanceGradients {
    float *shapes, *harmonics, *offsets, *poses;
};

// `project` for each shown instance in turn: footprints are (shown, count, 8) and colours (shown, count, 3).
void project_instances(Context&, const Instances&, const Conditions&, const View&, float* footprints, float* colours);

// The template's gradients are the sums over the instances.
void project_instances_backward(Context&, const Instances&, const View&, const float* footprints,
                                const float* d_footprints, const float* d_colours, const InstanceGradients&);

struct Canvas {
    int count;  // Gaussians
    int width, height, channels;
    const float* gain = nullptr;  // (channels): a factor of every Gaussian's features, or null
    bool absgrad = true;          // If false, the backward pass may leave zeros in its place.
    bool traced = true;           // If false, no backward pass or lifting follows, and the Trace may be of no use.
};

struct TooLarge : std::length_error {
    TooLarge() : length_error("the Gaussians are too large to draw: they cover the picture too many times over") {}
};

// Composites features (count, channels) over `background` (channels), nearest first and ties by index.
// Writes image (height, width, channels) and alpha (height, width). `channels` may be zero.
// Throws TooLarge when the footprints overlap too many tiles to be held.
void blend(Context&, const Canvas&, const float* footprints, const float* features, const float* background,
           float* image, float* alpha);

// `d_alpha` may be null.
void blend_backward(Context&, const Canvas&, const Trace&, const float* footprints, const float* features,
                    const float* image, const float* alpha, const float* d_image, const float* d_alpha,
                    float* d_footprints, float* d_features);

// sums (count, channels) = the sum over pixels of blend weight * values (height, width, channels).
void lift(Context&, const Canvas&, const Trace&, const float* footprints, const float* values, float* sums);

// shared_cuda/tally.py describes the fields. `statistics` is (count, 3), or null.
struct Tally {
    int count;
    const float* footprints;
    float *d_footprints, *statistics;
    float overdraw_weight, faint, pixels, focal;
};

void tally(Context&, const Tally&);

struct Comparison {
    int width, height;
    const float* image;          // (height, width, 3)
    const float* target;         // the same shape, or null
    const uint8_t* target_bytes; // in its place, with 255 for 1
    const bool* mask;            // (height, width), or null. Where false, the image counts as equal to the target.
    float l1_factor, square_factor, ssim_factor;
};

// sums = {sum |difference|, sum difference^2, sum SSIM}. Unless null, `gradient` gets that of
// l1_factor * sums[0] + square_factor * sums[1] - ssim_factor * sums[2].
void compare(Context&, const Comparison&, float* sums, float* gradient);

// One Adam step on `size` values, whose last axis has length `period`. `sink.gradient` is the input.
void adam(Context&, int64_t size, int period, float* values, const Sink& sink, const AdamStep&);

// Each query's k nearest points, nearest first, for k up to 32. Points and queries are (count, 3), and the outputs
// (query_count, k). Only the CUDA back end has this: SciPy serves the CPU.
void nearest(Context&, int count, const float* points, int query_count, const float* queries, int k, float* distances,
             int64_t* indices);

}  // namespace splat
