"""The kernels' interface served by gsplat and plain torch, for a GPU without our CUDA kernels.

Each function takes the arguments of its namesake in csrc/bindings.cpp, so all that is built on those is shared.
The backward passes repeat the forward pass under autograd, as gsplat offers its gradients no other way.
"""

from shared_cuda.fallback.adam import adam
from shared_cuda.fallback.blending import blend, blend_backward, lift
from shared_cuda.fallback.instancing import project_instances, project_instances_backward
from shared_cuda.fallback.loss import compare
from shared_cuda.fallback.projection import project, project_backward
from shared_cuda.fallback.tally import tally

__all__ = [
    "adam",
    "blend",
    "blend_backward",
    "compare",
    "lift",
    "project",
    "project_backward",
    "project_instances",
    "project_instances_backward",
    "tally",
]
