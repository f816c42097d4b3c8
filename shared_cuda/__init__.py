"""The compiled kernels. They know tensors, and neither nerfstudio nor files."""

from shared_cuda.adam import Adam
from shared_cuda.arguments import Parameters, Planes, View
from shared_cuda.backends import Rasteriser, choose_rasteriser
from shared_cuda.devices import DeviceChoice, choose_device, upload
from shared_cuda.errors import KernelError
from shared_cuda.instancing import Instances, bounding_radius
from shared_cuda.learning import learn
from shared_cuda.loss import Comparison, compare, photometric_loss
from shared_cuda.neighbours import morton_order, nearest
from shared_cuda.rendering import Rendering, lift, rasterise
from shared_cuda.tally import Tally

__all__ = [
    "Adam",
    "Comparison",
    "DeviceChoice",
    "Instances",
    "KernelError",
    "Parameters",
    "Planes",
    "Rasteriser",
    "Rendering",
    "Tally",
    "View",
    "bounding_radius",
    "choose_device",
    "choose_rasteriser",
    "compare",
    "learn",
    "lift",
    "morton_order",
    "nearest",
    "photometric_loss",
    "rasterise",
    "upload",
]
