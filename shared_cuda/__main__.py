"""`python -m shared_cuda` names the back ends that were built, and the device that commands will use."""

from shared_cuda.devices import choose_device
from shared_cuda.modules import is_built

built = [name for name in ("avx512", "avx2", "baseline", "cuda") if is_built(name)]
print(f"Back ends built: {', '.join(built)}. Commands will run on {choose_device()}.")
