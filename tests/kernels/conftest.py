import pytest
import torch

from shared_cuda import backends, choose_rasteriser
from tests.kernels.emulating import CPU_UNDER_TEST, SANITISED

CPU_BACKENDS = CPU_UNDER_TEST or ["avx512", "avx2", "baseline", "portable16"]
# The emulation loads only into a process that has AddressSanitizer. test_emulation.py starts one on this suite.
BACKENDS = ["emulated"] if SANITISED else CPU_UNDER_TEST or [*CPU_BACKENDS, "cuda"]
collect_ignore = ["test_emulation.py" if SANITISED else "test_emulated_faults.py"]


@pytest.fixture(params=BACKENDS)
def device(request):
    """Runs the test once on each back end, and gives the device that its tensors belong on."""
    name = request.param
    if not backends.is_built(name):
        pytest.skip(f"the {name} back end was not built")
    if name.startswith("avx") and name not in backends.cpu_backends():
        pytest.skip(f"this processor has no {name}")
    if name != "cuda":
        with backends.using(name):
            yield torch.device("cpu")
    else:
        yield from gpu_served_by("native")


def gpu_served_by(rasteriser):
    """The body of a fixture that gives the GPU."""
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    choose_rasteriser(rasteriser)
    yield torch.device("cuda", torch.cuda.current_device())
    choose_rasteriser("auto")
