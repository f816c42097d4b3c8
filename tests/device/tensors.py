"""Gives host tensors a place, and holds torch's functions to the rules that CUDA has for places.

A tensor on the simulated GPU is an ordinary one whose storage carries a mark, so all its views carry the mark too.
"""

import sys
import threading
from dataclasses import is_dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

GPU, HOST, PINNED = "gpu", "host", "pinned"
DEVICE = torch.device("cuda", 0)
_STAGED_BYTES = 64 << 10  # CUDA uploads this much from pageable memory without blocking.
_NOT_THE_CALLER = (str(Path(torch.__file__).parent), __file__, str(Path(__file__).with_name("simulation.py")))

_READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__", "__repr__", "__contains__"}
# The host needs their result, its size, or an error code.
_WAITS = {
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount", "equal", "allclose"),
    *("inverse", "svd", "pinverse", "linalg_solve", "linalg_inv", "linalg_cholesky", "linalg_eigh", "linalg_eigvalsh"),
    *("linalg_svd", "linalg_svdvals", "linalg_lstsq", "linalg_pinv", "linalg_matrix_exp"),
}
_TAKE_ONLY_SHAPES = {"view_as", "expand_as", "reshape_as", "__set__", "_has_compatible_shallow_copy_type", "_parse_to"}
_TAKE_NO_HOST_SCALARS = {"stack", "cat", "column_stack", "hstack", "vstack"}
_PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "dot", "addmm"}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_FACTORIES = {function.__name__ for function in _device_constructors()} - _FROM_DATA


class DeviceFault(RuntimeError):
    """A real GPU would have raised here, or given garbage."""


class Event(NamedTuple):
    kind: str
    """`wait`, `upload` or `download`. A copy that blocks the host is a wait as well."""
    site: str
    size: int
    """In bytes."""


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)
    elif is_dataclass(value) and not isinstance(value, type):
        yield from tensors_in(list(vars(value).values()))


def is_gpu(device):
    return isinstance(device, int) or str(device).startswith("cuda")


def _holder(tensor):
    try:
        return tensor.untyped_storage()
    except (NotImplementedError, RuntimeError):  # A sparse tensor has no storage.
        return tensor


def mark(value, place):
    for tensor in tensors_in(value):
        _holder(tensor).place = place
    return value


def _call_site():
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_NOT_THE_CALLER):
        frame = frame.f_back
    return f"{'/'.join(Path(frame.f_code.co_filename).parts[-2:])}:{frame.f_lineno}"


class Places(TorchFunctionMode):
    """Sees every call of a torch function, in each thread that enters it."""

    def __init__(self):
        super().__init__()
        self.active = True
        self.events = []
        self.faults = []
        """Also those that the program caught, or that ended another thread."""
        self._synchronisations = 0
        self._thread = threading.local()

    def place(self, tensor):
        # Autograd makes gradients where this mode does not see it. They are where the backward pass began.
        with torch._C.DisableTorchFunction():
            return getattr(_holder(tensor), "place", getattr(self._thread, "backward_on", HOST))

    def fail(self, message):
        self.faults.append(f"{message}, at {_call_site()}")
        raise DeviceFault(self.faults[-1])

    def wait(self):
        self.events.append(Event("wait", _call_site(), 0))
        self.finish_copies()

    def finish_copies(self):
        self._synchronisations += 1

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if not self.active or function is torch.device or name in _TAKE_ONLY_SHAPES:
            return function(*args, **kwargs)
        if name == "__get__":
            return self._attribute(function.__self__.__name__, args[0], function(*args))
        if name in ("backward", "grad"):
            return self._differentiate(function, types, args, kwargs)
        if name in ("to", "cuda", "cpu", "type_as"):
            return self._move(name, args, kwargs)
        if name in ("pin_memory", "is_pinned", "record_stream", "get_device"):
            return self._ask_cuda(name, args[0])
        if name in ("__getitem__", "__setitem__"):
            return self._index(function, *args)
        if name == "copy_":
            self._copy(args[1], args[0], kwargs.get("non_blocking", args[2:] == (True,)))
            return function(*args, **kwargs)
        if name in _FROM_DATA:
            return self._from_data(function, args, kwargs)
        return self._compute(name, function, args, kwargs)

    def _attribute(self, name, tensor, value):
        if name in ("device", "is_cuda", "is_cpu") and self.place(tensor) == GPU:
            return {"device": DEVICE, "is_cuda": True, "is_cpu": False}[name]
        return mark(value, self.place(tensor)) if name == "grad" else value

    def _differentiate(self, function, types, args, kwargs):
        """With the mode still on, as our autograd functions run Python in the backward pass."""
        before = getattr(self._thread, "backward_on", HOST)
        self._thread.backward_on = self.place(next(tensors_in(args)))
        try:
            with self:
                gradients = torch.overrides.redispatch_function(function, types, args, kwargs)
        finally:
            self._thread.backward_on = before
        for gradient, tensor in zip(gradients or (), tensors_in(args[1:2]), strict=False):
            mark(gradient, self.place(tensor))
        return gradients

    def _ask_cuda(self, name, tensor):
        place = self.place(tensor)
        if name != "pin_memory":
            return {"is_pinned": place == PINNED, "record_stream": None, "get_device": 0 if place == GPU else -1}[name]
        if place == GPU:
            self.fail("Only host tensors can be pinned")
        return tensor if place == PINNED else mark(tensor.clone(), PINNED)

    def _copy(self, source, target, non_blocking):
        """Records a copy. A non-blocking one leaves the host free if it is pinned or a small upload."""
        if not isinstance(source, torch.Tensor):
            return
        places = (self.place(source), self.place(target))
        if places.count(GPU) != 1:
            self._require_arrived(source)
            return
        self.events.append(Event("download" if places[0] == GPU else "upload", _call_site(), source.nbytes))
        staged = places[1] == GPU and source.nbytes <= _STAGED_BYTES
        if not (non_blocking and (PINNED in places or staged)):
            self.wait()
        elif places[0] == GPU:
            _holder(target).arrives_after = self._synchronisations

    def _require_arrived(self, tensor):
        if getattr(_holder(tensor), "arrives_after", None) == self._synchronisations:
            self.fail("A non-blocking download is read before anything has waited for it")

    def _move(self, name, args, kwargs):
        tensor, *options = args
        if name in ("cuda", "cpu"):
            options = [name]
        copy = kwargs.pop("copy", False)
        other = kwargs.pop("other", None) if not options else options[0]
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*options, **kwargs)
        on_gpu = self.place(tensor) == GPU
        to_gpu = on_gpu if device is None else is_gpu(device)
        if isinstance(other, torch.Tensor):
            to_gpu = self.place(other) == GPU
        real = None if device is None or is_gpu(device) else device
        moved = tensor.to(real, dtype, copy=copy or on_gpu != to_gpu, memory_format=layout or torch.preserve_format)
        if moved is not tensor:
            mark(moved, GPU if to_gpu else PINNED if on_gpu and non_blocking else HOST)
            self._copy(tensor, moved, non_blocking)
        return moved

    def _from_data(self, function, args, kwargs):
        inherits = function.__name__ == "new_tensor"
        data = args[inherits]
        if kwargs.get("device") is None:
            to_gpu = isinstance(args[0], torch.Tensor) and self.place(args[0]) == GPU
        elif to_gpu := is_gpu(kwargs["device"]):
            kwargs["device"] = "cpu"
        pinned = kwargs.pop("pin_memory", False)
        made = function(*args, **kwargs)
        if isinstance(data, torch.Tensor):
            crosses = (self.place(data) == GPU) != to_gpu
            if made is data and not crosses:
                return made
            made = mark(made.clone(), GPU if to_gpu else HOST)
            self._copy(data, made, False)
            return made
        for item in tensors_in(data):
            if self.place(item) == GPU:
                self.wait()
        mark(made, PINNED if pinned else HOST)
        return self._move("cuda", [made], {}) if to_gpu else made

    def _index(self, function, tensor, index, *values):
        on_gpu = self.place(tensor) == GPU
        parts = index if isinstance(index, tuple) else (index,)
        gathers = False
        for part in parts:
            if isinstance(part, list | np.ndarray):
                part = mark(torch.as_tensor(np.asarray(part)), HOST)
            if isinstance(part, slice):
                part = next(tensors_in([part.start, part.stop]), None)
            if not isinstance(part, torch.Tensor):
                continue
            gathers |= part.ndim > 0
            if self.place(part) != GPU:
                if on_gpu and part.ndim:
                    self._copy(part, tensor, False)
            elif part.ndim and not on_gpu:
                self.fail("A host tensor is indexed by a GPU tensor")
            elif part.ndim == 0 or (part.dtype == torch.bool and not (values and np.isscalar(values[0]))):
                self.wait()
        for value in tensors_in(values):
            if gathers and (self.place(value) == GPU) != on_gpu and (value.ndim or not on_gpu):
                self.fail("Values on another device are assigned through an index tensor")
            if value.ndim or not on_gpu:
                self._copy(value, tensor, False)
        if not values and not on_gpu:
            self._require_arrived(tensor)
        result = function(tensor, index, *values)
        return mark(result, GPU) if on_gpu else mark(result, HOST) if gathers else result

    def _compute(self, name, function, args, kwargs):
        operands = list(tensors_in([args, *kwargs.values()]))
        on_host = [tensor for tensor in operands if self.place(tensor) != GPU]
        on_gpu = len(on_host) < len(operands)
        for tensor in on_host:
            self._require_arrived(tensor)
        if on_gpu and self._check(name, args, kwargs, on_host):
            return np.array(function(*args, **kwargs))  # A download is a copy.
        if kwargs.get("device") is not None:
            on_gpu = is_gpu(kwargs["device"])
            kwargs["device"] = "cpu" if on_gpu else kwargs["device"]
        elif name in _FACTORIES and "out" not in kwargs:
            on_gpu = False
        generator = kwargs.get("generator")
        if generator is not None and is_gpu(generator.device) != on_gpu:
            self.fail(f"{name} is given a generator of another device")
        pinned = kwargs.pop("pin_memory", False)
        result = function(*args, **kwargs)
        if on_gpu or pinned:
            return mark(result, GPU if on_gpu else PINNED)
        for tensor in tensors_in(result):
            vars(_holder(tensor)).setdefault("place", HOST)
        return result

    def _check(self, name, args, kwargs, on_host):
        """Holds a call with a GPU tensor to CUDA's rules. Returns whether it is a download into NumPy."""
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                self.fail("A GPU tensor is converted to NumPy")
            self._copy(args[0], mark(torch.empty(0), HOST), False)
            return True
        written = args[0] if name.endswith("_") and name[0] != "_" else kwargs.get("out")
        if any(tensor.ndim or tensor is written or name in _TAKE_NO_HOST_SCALARS for tensor in on_host):
            self.fail(f"{name} is given tensors on the host and on the GPU")
        if name in ("histogram", "histogramdd", "apply_") or (name in _PRODUCTS and not args[0].is_floating_point()):
            self.fail(f"CUDA has no {name} of {args[0].dtype}")
        counted = name == "repeat_interleave" and isinstance(args[-1], torch.Tensor) and "output_size" not in kwargs
        if name in _READS or name in _WAITS or counted or (name == "where" and len(args) == 1):
            self.wait()
        return False
