"""Lets gsplat, which compiles its kernels at first use, do that with the nvcc from PyPI as well as with a toolkit's."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from unittest import mock

import torch

from shared_cuda.errors import KernelError

_COMPILED = "gsplat.cuda._backend"


def load_gsplat_kernels() -> None:
    """Imports gsplat's compiled module, which builds it if need be. The process's environment is left as it was."""
    if _COMPILED in sys.modules or importlib.util.find_spec("gsplat.csrc"):
        return
    from torch.utils import cpp_extension

    home = _cuda_home()
    environment = _build_environment(home, Path(cpp_extension.get_default_build_root()) / "ns-splat")
    # torch reads CUDA_HOME once, when it is imported.
    with mock.patch.dict(os.environ, environment), mock.patch.object(cpp_extension, "CUDA_HOME", str(home)):
        importlib.import_module(_COMPILED)


def _cuda_home() -> Path:
    """The folder that holds bin/nvcc: that of NVIDIA's wheel if it is for torch's CUDA, or else the toolkit's."""
    for wheel in metadata.distributions(name="nvidia-cuda-nvcc"):
        home = Path(str(wheel.locate_file(f"nvidia/cu{str(torch.version.cuda).partition('.')[0]}")))
        if (home / "bin" / "nvcc").exists():
            return home
    nvcc = shutil.which("nvcc", path=f"{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/bin") or shutil.which("nvcc")
    if nvcc is None:
        raise KernelError("there is no nvcc; pip install 'cuda-toolkit[nvcc,cccl]==13.0.3' gives one for CUDA 13")
    # The nvcc on the PATH may be a link or a script, so it is asked where it lives.
    plan = subprocess.run([nvcc, "--dryrun", "-c", "any.cu"], capture_output=True, text=True, check=True).stderr
    return Path(re.findall(r"_HERE_=(.*)", plan)[0]).resolve().parent


def _build_environment(home: Path, folder: Path) -> dict[str, str]:
    """The variables for gsplat's build. What they point to is put into `folder`."""
    (folder / "torch").mkdir(parents=True, exist_ok=True)
    # Each of gsplat's CUDA files includes all of torch and pybind11, but needs only tensors.
    header = folder / "torch" / "extension.h"
    if not header.exists():
        header.write_text("#include <torch/types.h>\n")
    # The wheel has its runtime only under a versioned name, which -lcudart does not find.
    # A toolkit's own libcudart.so comes earlier in the linker's search.
    for runtime in home.glob("lib/libcudart.so.*"):
        (folder / "libcudart.so").write_text(f'INPUT("{runtime}")\n')

    def before(name: str, *values: object, separator: str = os.pathsep) -> str:
        return separator.join(str(value) for value in (*values, os.environ.get(name)) if value)

    return {
        "PATH": before("PATH", home / "bin", sysconfig.get_path("scripts")),  # Ninja is among the scripts.
        "LIBRARY_PATH": before("LIBRARY_PATH", folder),
        "NVCC_PREPEND_FLAGS": before("NVCC_PREPEND_FLAGS", f'-I"{folder}"', separator=" "),
        "MAX_JOBS": os.environ.get("MAX_JOBS") or str(min(10, os.cpu_count() or 1)),
    }
