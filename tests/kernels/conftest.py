import pytest
import torch

from shared_cuda import backends

CPU_BACKENDS = ["avx512", "avx2", "baseline", "portable16"]


@pytest.fixture(params=CPU_BACKENDS)
def device(request):
    """Runs the test once on each back end, and gives the device that its tensors belong on."""
    name = request.param
    if not backends.is_built(name):
        pytest.skip(f"the {name} back end was not built")
    if name.startswith("avx") and name not in backends.cpu_backends():
        pytest.skip(f"this processor has no {name}")
    with backends.using(name):
        yield torch.device("cpu")
