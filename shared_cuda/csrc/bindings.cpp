// The Python face of kernels.h. Tensors arrive through DLPack, so nothing links against torch.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <climits>
#include <optional>
#include <stdexcept>
#include <string>

#include "kernels.h"
#ifdef SPLAT_DEVICE_MEMORY
#include "cuda/launch.h"
#endif

namespace nb = nanobind;
using namespace splat;

namespace {

#ifdef SPLAT_DEVICE_MEMORY
using Device = nb::device::cuda;
bool is_current(int device) {
    int current;
    check(cudaGetDevice(&current));
    return device == current;
}
#else
using Device = nb::device::cpu;
bool is_current(int) { return true; }
#endif

// torch's exporter. A tensor's own __dlpack__ is Python, several times slower, and may make streams wait.
nb::handle to_dlpack;

template <class T>
using Array = nb::ndarray<T, nb::c_contig, Device>;

// No conversion: a converted copy of an output would be written and then thrown away.
template <class T>
Array<T> array(nb::handle tensor) {
    Array<T> result;
    if (!nb::try_cast(to_dlpack(tensor), result, false) || !is_current(result.device_id())) {
        throw nb::type_error("a tensor has the wrong type or device, or is not contiguous");
    }
    return result;
}

using Shape = std::vector<size_t>;

template <class T>
Shape shape_of(const Array<T>& found) {
    return Shape(found.shape_ptr(), found.shape_ptr() + found.ndim());
}

std::string text_of(const Shape& shape) {
    std::string text;
    for (size_t side : shape) text += (text.empty() ? "" : ", ") + std::to_string(side);
    return "(" + text + ")";
}

// The memory of a tensor that must have this shape. The caller's reference keeps it alive.
template <class T = float>
T* data(nb::handle tensor, const Shape& shape) {
    Array<T> found = array<T>(tensor);
    if (shape_of(found) == shape) return found.data();
    throw std::invalid_argument("a tensor has the wrong size: " + text_of(shape_of(found)) + " for " + text_of(shape));
}

template <class T = float>
T* optional(nb::handle tensor, const Shape& shape) {
    return tensor.is_none() ? nullptr : data<T>(tensor, shape);
}

void require(bool condition, const char* otherwise) {
    if (!condition) throw std::invalid_argument(otherwise);
}

// Wraps shared_cuda.arguments.Launch. Kernels run without the GIL and take it back to allocate.
class Launch final : public Context {
public:
    explicit Launch(nb::handle launch) : allocator(launch.attr("allocate")) {
        threads = nb::cast<int>(launch.attr("threads"));
        stream = reinterpret_cast<void*>(nb::cast<uintptr_t>(launch.attr("stream")));
    }

    template <class Kernel, class... Arguments>
    void run(Kernel kernel, const Arguments&... arguments) {
        nb::gil_scoped_release released;
        kernel(*this, arguments...);
    }

    nb::list trace;

private:
    void* allocate(size_t bytes, bool kept) override {
        nb::gil_scoped_acquire acquired;
        nb::object tensor = allocator(bytes);
        (kept ? trace : temporaries).append(tensor);
        return array<uint8_t>(tensor).data();
    }

    nb::object allocator;
    nb::list temporaries;
};

size_t count_of(nb::handle tensor) {
    size_t rows = nb::len(tensor);
    if (rows > INT_MAX / 2) throw std::length_error("too many Gaussians");
    return rows;
}

bool is_whole_degree(size_t k) { return k == 1 || k == 4 || k == 9 || k == 16; }

Gaussians gaussians_of(nb::handle tensors) {
    size_t n = count_of(tensors[0]);
    Array<float> sh = array<float>(tensors[4]);
    size_t k = sh.ndim() == 3 ? sh.shape(2) : 0;
    require(is_whole_degree(k), "sh must be (n, 3, 1|4|9|16)");
    return {int(n), int(k), data(tensors[0], {n, 3}), data(tensors[1], {n, 3}), data(tensors[2], {n, 4}),
            data(tensors[3], {n}), data(tensors[4], {n, 3, k})};
}

// From shared_cuda.arguments.Planes.
Planes planes_of(nb::handle planes, const Shape& shape) {
    nb::object values = planes[0], steps = planes[1];
    if (steps.is_none()) return {data(values, shape), nullptr, 4};
    float* each = data(steps, Shape(shape.begin(), shape.end() - 1));
    if (nb::cast<int>(values.attr("itemsize")) == 2) return {data<int16_t>(values, shape), each, 2};
    return {data<int8_t>(values, shape), each, 1};
}

// `planes` are the shapes, the harmonics and the offsets.
Instances instances_of(nb::handle planes, nb::handle places, nb::handle poses) {
    nb::object shape = planes[1][0].attr("shape");
    size_t k = nb::len(shape) == 3 ? nb::cast<size_t>(shape[1]) : 0;
    require(is_whole_degree(k), "harmonics must be (3, 1|4|9|16, n)");
    size_t n = nb::cast<size_t>(shape[2]), all = count_of(planes[2][0]), shown = count_of(places);
    if (n > INT_MAX / 2 || n * shown > INT_MAX / 2) throw std::length_error("too many Gaussians");
    return {int(n), int(k), int(shown), planes_of(planes[0], {kShapePlanes, n}), planes_of(planes[1], {3, k, n}),
            planes_of(planes[2], {all, kOffsetPlanes, n}), data<int64_t>(places, {shown}), data(poses, {shown, 3, 4})};
}

// From shared_cuda.instancing.Conditions, or an empty tuple.
Conditions conditions_of(nb::handle conditions, const Instances& in) {
    if (!nb::len(conditions)) return {};
    return {data<int64_t>(conditions[0], {kConditions, size_t(in.count)}),
            data<int64_t>(conditions[1], {size_t(in.shown), kConditions})};
}

View view_of(nb::handle view) {
    auto number = [&](const char* name) { return nb::cast<float>(view.attr(name)); };
    return {number("fx"), number("fy"), number("cx"), number("cy"), nb::cast<int>(view.attr("width")),
            nb::cast<int>(view.attr("height")), number("near"), nb::cast<bool>(view.attr("antialiased"))};
}

// From shared_cuda.adam.Sink.
Sink sink_of(nb::handle sink, const Shape& shape) {
    Sink found = {optional(sink.attr("gradient"), shape), optional(sink.attr("mean"), shape),
                  optional(sink.attr("square"), shape), nb::cast<float>(sink.attr("rate")),
                  nb::cast<float>(sink.attr("leading_rate"))};
    require(!found.mean == !found.square, "Adam needs both of a tensor's moments");
    return found;
}

// From shared_cuda.adam.Adam.advance.
AdamStep step_of(const std::vector<float>& step) {
    AdamStep found = {step.at(0), step.at(1), step.at(2)};
    if (step.size() > 3) found.idle_steps = std::max(1, int(step.at(3))), found.turn = int(step.at(4));
    return found;
}

Trace trace_of(nb::list buffers) {
    Trace trace;
    for (nb::handle buffer : buffers) trace.push_back(array<uint8_t>(buffer).data());
    return trace;
}

struct Picture : Canvas {
    Picture(nb::handle footprints, nb::handle image, nb::handle gains = Py_None)
        : shape(shape_of(array<float>(image))), n(count_of(footprints)) {
        require(shape.size() == 3, "a picture must be (height, width, channels)");
        require(shape[0] && shape[1] && std::max({shape[0], shape[1], shape[2]}) <= 1 << 15,
                "a picture's sides must be 1 to 32768 pixels, and it can have no more channels than that");
        count = int(n), height = int(shape[0]), width = int(shape[1]), channels = int(shape[2]);
        gain = optional(gains, {shape[2]});
    }
    float* per_pixel(nb::handle tensor) const { return optional(tensor, {shape[0], shape[1]}); }
    float* image(nb::handle tensor) const { return data(tensor, shape); }
    float* footprints(nb::handle tensor) const { return data(tensor, {n, 8}); }
    float* features(nb::handle tensor) const { return data(tensor, {n, shape[2]}); }

    Shape shape;
    size_t n;
};

using H = nb::handle;
using Maybe = std::optional<nb::handle>;
H or_none(const Maybe& tensor) { return tensor.value_or(H(Py_None)); }

}  // namespace

#define SPLAT_DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

SPLAT_DEFINE_MODULE(SPLAT_MODULE, module) {
    to_dlpack = nb::object(nb::module_::import_("torch.utils.dlpack").attr("to_dlpack")).release();

    nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
        try {
            std::rethrow_exception(thrown);
        } catch (const std::length_error& error) {
            PyErr_SetString(PyExc_MemoryError, error.what());
        }
    });

    module.def("project", [](H launch, H tensors, H pose, H view, H footprints, Maybe colours) {
        Gaussians g = gaussians_of(tensors);
        size_t n = g.count;
        Launch(launch).run(project, g, data(pose, {3, 4}), view_of(view), data(footprints, {n, 8}),
                           optional(or_none(colours), {n, 3}));
    });

    module.def("project_backward", [](H launch, H tensors, H pose, H view, H footprints, Maybe colours,
                                      H d_footprints, Maybe d_colours, H sinks, std::vector<float> step,
                                      Maybe d_pose) {
        Gaussians g = gaussians_of(tensors);
        size_t n = g.count;
        Sinks all = {sink_of(sinks[0], {n, 3}),
                     sink_of(sinks[1], {n, 3}),
                     sink_of(sinks[2], {n, 4}),
                     sink_of(sinks[3], {n}),
                     sink_of(sinks[4], {n, 3, size_t(g.coefficients)}),
                     step_of(step)};
        Launch(launch).run(project_backward, g, data(pose, {3, 4}), view_of(view), data(footprints, {n, 8}),
                           optional(or_none(colours), {n, 3}), data(d_footprints, {n, 8}),
                           optional(or_none(d_colours), {n, 3}), all, optional(or_none(d_pose), {3, 4}));
    });

    module.def("project_instances", [](H launch, H planes, H places, H poses, H view, H conditions, H footprints,
                                       H colours) {
        Instances in = instances_of(planes, places, poses);
        size_t n = size_t(in.shown) * in.count;
        Launch(launch).run(project_instances, in, conditions_of(conditions, in), view_of(view),
                           data(footprints, {n, 8}), data(colours, {n, 3}));
    });

    module.def("project_instances_backward", [](H launch, H planes, H places, H poses, H view, H footprints,
                                                H d_footprints, H d_colours, H gradients) {
        Instances in = instances_of(planes, places, poses);
        size_t count = in.count, shown = in.shown, n = shown * count;
        InstanceGradients d = {data(gradients[0], {kShapePlanes, count}),
                               data(gradients[1], {3, size_t(in.coefficients), count}),
                               data(gradients[2], {shown, kOffsetPlanes, count}), data(gradients[3], {shown, 3, 4})};
        Launch(launch).run(project_instances_backward, in, view_of(view), data(footprints, {n, 8}),
                           data(d_footprints, {n, 8}), data(d_colours, {n, 3}), d);
    });

    module.def("blend", [](H launch, H footprints, H features, Maybe gain, H background, H image, H alpha,
                           bool traced) {
        Picture p(footprints, image, or_none(gain));
        p.traced = traced;
        Launch context(launch);
        context.run(blend, p, p.footprints(footprints), p.features(features), data(background, {p.shape[2]}),
                    p.image(image), p.per_pixel(alpha));
        return context.trace;
    }, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg() = true);

    module.def("blend_backward", [](H launch, nb::list trace, H footprints, H features, Maybe gain, H image, H alpha,
                                    H d_image, Maybe d_alpha, bool absgrad, H d_footprints, H d_features) {
        Picture p(footprints, image, or_none(gain));
        p.absgrad = absgrad;
        Launch(launch).run(blend_backward, p, trace_of(trace), p.footprints(footprints), p.features(features),
                           p.image(image), p.per_pixel(alpha), p.image(d_image), p.per_pixel(or_none(d_alpha)),
                           p.footprints(d_footprints), p.features(d_features));
    });

    module.def("lift", [](H launch, nb::list trace, H footprints, H values, H sums) {
        Picture p(footprints, values);
        Launch(launch).run(lift, p, trace_of(trace), p.footprints(footprints), p.image(values), p.features(sums));
    });

    module.def("tally", [](H launch, H footprints, H d_footprints, Maybe statistics, float overdraw_weight,
                           float faint, float pixels, float focal) {
        size_t n = count_of(footprints);
        Launch(launch).run(tally, Tally{int(n), data(footprints, {n, 8}), data(d_footprints, {n, 8}),
                                        optional(or_none(statistics), {n, 3}), overdraw_weight, faint, pixels, focal});
    });

    module.def("compare", [](H launch, int width, int height, H image, Maybe target, Maybe target_bytes, Maybe mask,
                             float l1_factor, float square_factor, float ssim_factor, H sums, Maybe gradient) {
        Shape pixels = {size_t(height), size_t(width)}, rgb = {pixels[0], pixels[1], 3};
        Comparison comparison = {width, height, data(image, rgb), optional(or_none(target), rgb),
                                 optional<uint8_t>(or_none(target_bytes), rgb),
                                 optional<bool>(or_none(mask), pixels), l1_factor, square_factor, ssim_factor};
        Launch(launch).run(compare, comparison, data(sums, {3}), optional(or_none(gradient), rgb));
    });

    module.def("adam", [](H launch, H values, int period, H sink, std::vector<float> step) {
        Array<float> found = array<float>(values);
        Sink to = sink_of(sink, shape_of(found));
        require(found.size() == 0 || (to.gradient && to.mean), "Adam needs a gradient and moments");
        Launch(launch).run(adam, int64_t(found.size()), period, found.data(), to, step_of(step));
    });

#ifdef SPLAT_NEAREST
    module.def("nearest", [](H launch, H points, H queries, int k, H distances, H indices) {
        size_t n = count_of(points), m = count_of(queries);
        Launch(launch).run(nearest, int(n), data(points, {n, 3}), int(m), data(queries, {m, 3}), k,
                           data(distances, {m, size_t(k)}), data<int64_t>(indices, {m, size_t(k)}));
    });
#endif
}
