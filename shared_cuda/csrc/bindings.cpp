// The Python face of kernels.h. Tensors arrive through DLPack, so nothing links against torch.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <climits>
#include <optional>
#include <stdexcept>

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

// The memory of a tensor that must hold `size` values. The caller's reference keeps it alive.
template <class T = float>
T* data(nb::handle tensor, size_t size) {
    Array<T> found = array<T>(tensor);
    if (found.size() != size) throw std::invalid_argument("a tensor has the wrong size");
    return found.data();
}

template <class T = float>
T* optional(nb::handle tensor, size_t size) {
    return tensor.is_none() ? nullptr : data<T>(tensor, size);
}

// Wraps shared_cuda.backends.Launch. Kernels run without the GIL and take it back to allocate.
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

int count_of(nb::handle tensor) {
    size_t rows = nb::len(tensor);
    if (rows > INT_MAX / 2) throw std::length_error("too many Gaussians");
    return int(rows);
}

Gaussians gaussians_of(nb::tuple tensors) {
    size_t n = count_of(tensors[0]);
    Array<float> sh = array<float>(tensors[4]);
    int k = sh.ndim() == 3 ? int(sh.shape(2)) : 0;
    if (k != 1 && k != 4 && k != 9 && k != 16) throw std::invalid_argument("sh must be (n, 3, 1|4|9|16)");
    return {int(n), k, data(tensors[0], 3 * n), data(tensors[1], 3 * n), data(tensors[2], 4 * n),
            data(tensors[3], n), data(tensors[4], 3 * k * n)};
}

// From shared_cuda.instancing.Planes.
Planes planes_of(nb::handle planes, size_t rows, size_t count) {
    nb::object values = planes[0], steps = planes[1];
    if (steps.is_none()) return {data(values, rows * count), nullptr, 4};
    if (nb::cast<int>(values.attr("itemsize")) == 2) return {data<int16_t>(values, rows * count), data(steps, rows), 2};
    return {data<int8_t>(values, rows * count), data(steps, rows), 1};
}

// `planes` are the shapes, the harmonics and the offsets.
Instances instances_of(nb::tuple planes, nb::handle places, nb::handle poses) {
    nb::object shape = planes[1][0].attr("shape");
    size_t k = nb::cast<size_t>(shape[1]), n = nb::cast<size_t>(shape[2]);
    size_t all = count_of(planes[2][0]), shown = count_of(places);
    if (k != 1 && k != 4 && k != 9 && k != 16) throw std::invalid_argument("harmonics must be (3, 1|4|9|16, n)");
    if (n > INT_MAX / 2 || n * shown > INT_MAX / 2) throw std::length_error("too many Gaussians");
    return {int(n), int(k), int(shown), planes_of(planes[0], kShapePlanes, n), planes_of(planes[1], 3 * k, n),
            planes_of(planes[2], all * kOffsetPlanes, n), data<int64_t>(places, shown), data(poses, 12 * shown)};
}

View view_of(nb::handle view) {
    auto number = [&](const char* name) { return nb::cast<float>(view.attr(name)); };
    return {number("fx"), number("fy"), number("cx"), number("cy"), nb::cast<int>(view.attr("width")),
            nb::cast<int>(view.attr("height")), number("near"), nb::cast<bool>(view.attr("antialiased"))};
}

// From shared_cuda.adam.Sink.
Sink sink_of(nb::handle sink, size_t size) {
    return {optional(sink.attr("gradient"), size), optional(sink.attr("mean"), size),
            optional(sink.attr("square"), size), nb::cast<float>(sink.attr("rate")),
            nb::cast<float>(sink.attr("leading_rate"))};
}

AdamStep step_of(std::array<float, 3> step) { return {step[0], step[1], step[2]}; }

Trace trace_of(nb::list buffers) {
    Trace trace;
    for (nb::handle buffer : buffers) trace.push_back(array<uint8_t>(buffer).data());
    return trace;
}

struct Picture : Canvas {
    Picture(nb::handle footprints, nb::handle image) {
        Array<float> pixels = array<float>(image);
        if (pixels.ndim() != 3) throw std::invalid_argument("a picture must be (height, width, channels)");
        count = count_of(footprints);
        height = int(pixels.shape(0)), width = int(pixels.shape(1)), channels = int(pixels.shape(2));
    }
    float* per_pixel(nb::handle tensor) const { return optional(tensor, size_t(width) * height); }
    float* image(nb::handle tensor) const { return data(tensor, size_t(width) * height * channels); }
    float* footprints(nb::handle tensor) const { return data(tensor, size_t(count) * 8); }
    float* features(nb::handle tensor) const { return data(tensor, size_t(count) * channels); }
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

    module.def("project", [](H launch, nb::tuple tensors, H pose, H view, H footprints, Maybe colours) {
        Gaussians g = gaussians_of(tensors);
        size_t n = g.count;
        Launch(launch).run(project, g, data(pose, 12), view_of(view), data(footprints, 8 * n),
                           optional(or_none(colours), 3 * n));
    });

    module.def("project_backward", [](H launch, nb::tuple tensors, H pose, H view, H footprints, Maybe colours,
                                      H d_footprints, Maybe d_colours, nb::list sinks, std::array<float, 3> step,
                                      bool skip_unseen, Maybe d_pose) {
        Gaussians g = gaussians_of(tensors);
        size_t n = g.count;
        Sinks all = {sink_of(sinks[0], 3 * n), sink_of(sinks[1], 3 * n), sink_of(sinks[2], 4 * n), sink_of(sinks[3], n),
                     sink_of(sinks[4], 3 * g.coefficients * n), step_of(step), skip_unseen};
        Launch(launch).run(project_backward, g, data(pose, 12), view_of(view), data(footprints, 8 * n),
                           optional(or_none(colours), 3 * n), data(d_footprints, 8 * n),
                           optional(or_none(d_colours), 3 * n), all, optional(or_none(d_pose), 12));
    });

    module.def("project_instances", [](H launch, nb::tuple planes, H places, H poses, H view, H footprints, H colours) {
        Instances in = instances_of(planes, places, poses);
        size_t n = size_t(in.shown) * in.count;
        Launch(launch).run(project_instances, in, view_of(view), data(footprints, 8 * n), data(colours, 3 * n));
    });

    module.def("project_instances_backward", [](H launch, nb::tuple planes, H places, H poses, H view, H footprints,
                                                H d_footprints, H d_colours, nb::tuple gradients) {
        Instances in = instances_of(planes, places, poses);
        size_t count = in.count, n = in.shown * count;
        InstanceGradients d = {data(gradients[0], kShapePlanes * count), data(gradients[1], 3 * in.coefficients * count),
                               data(gradients[2], kOffsetPlanes * n), data(gradients[3], 12 * size_t(in.shown))};
        Launch(launch).run(project_instances_backward, in, view_of(view), data(footprints, 8 * n),
                           data(d_footprints, 8 * n), data(d_colours, 3 * n), d);
    });

    module.def("blend", [](H launch, H footprints, H features, H background, H image, H alpha) {
        Picture p(footprints, image);
        Launch context(launch);
        context.run(blend, p, p.footprints(footprints), p.features(features), data(background, p.channels),
                    p.image(image), p.per_pixel(alpha));
        return context.trace;
    });

    module.def("blend_backward", [](H launch, nb::list trace, H footprints, H features, H image, H alpha, H d_image,
                                    Maybe d_alpha, H d_footprints, H d_features) {
        Picture p(footprints, image);
        Launch(launch).run(blend_backward, p, trace_of(trace), p.footprints(footprints), p.features(features),
                           p.image(image), p.per_pixel(alpha), p.image(d_image), p.per_pixel(or_none(d_alpha)),
                           p.footprints(d_footprints), p.features(d_features));
    });

    module.def("lift", [](H launch, nb::list trace, H footprints, H values, H sums) {
        Picture p(footprints, values);
        Launch(launch).run(lift, p, trace_of(trace), p.footprints(footprints), p.image(values), p.features(sums));
    });

    module.def("tally", [](H launch, H footprints, H d_footprints, Maybe demand, float price, float faint, float pixels,
                           float focal) {
        size_t n = count_of(footprints);
        Launch(launch).run(tally, Tally{int(n), data(footprints, 8 * n), data(d_footprints, 8 * n),
                                        optional(or_none(demand), 3 * n), price, faint, pixels, focal});
    });

    module.def("compare", [](H launch, int width, int height, H image, Maybe target, Maybe target_bytes, Maybe mask,
                             float l1_factor, float ssim_factor, H sums, Maybe gradient) {
        size_t pixels = size_t(width) * height;
        Comparison comparison = {width, height, data(image, 3 * pixels), optional(or_none(target), 3 * pixels),
                                 optional<uint8_t>(or_none(target_bytes), 3 * pixels),
                                 optional<bool>(or_none(mask), pixels), l1_factor, ssim_factor};
        Launch(launch).run(compare, comparison, data(sums, 3), optional(or_none(gradient), 3 * pixels));
    });

    module.def("adam", [](H launch, H values, int period, H sink, std::array<float, 3> step) {
        size_t size = array<float>(values).size();
        Launch(launch).run(adam, int64_t(size), period, data(values, size), sink_of(sink, size), step_of(step));
    });

#ifdef SPLAT_NEAREST
    module.def("nearest", [](H launch, H points, H queries, int k, H distances, H indices) {
        size_t n = count_of(points), m = count_of(queries);
        Launch(launch).run(nearest, int(n), data(points, 3 * n), int(m), data(queries, 3 * m), k, data(distances, m * k),
                           data<int64_t>(indices, m * k));
    });
#endif
}
