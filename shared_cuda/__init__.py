"""The compiled kernels. They know tensors, and neither nerfstudio nor files."""

from shared_cuda.adam import Adam
from shared_cuda.loss import Comparison, compare, photometric_loss
from shared_cuda.neighbours import morton_order, nearest
from shared_cuda.projection import Parameters, View
from shared_cuda.rendering import Rendering, lift, rasterise

__all__ = [
    "Adam",
    "Comparison",
    "Parameters",
    "Rendering",
    "View",
    "compare",
    "lift",
    "morton_order",
    "nearest",
    "photometric_loss",
    "rasterise",
]
