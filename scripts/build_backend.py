"""scikit-build-core's build back end, which also asks for NVIDIA's compiler where CUDA kernels are wanted.

Run as a script, it prints that requirement, for builds without isolation.
"""

import os
import runpy
import tomllib
from pathlib import Path
from typing import Any

from scikit_build_core import build

ROOT = Path(__file__).resolve().parents[1]
_COMPILERS_CUDA = (13, 0)


def compiler_requirements() -> list[str]:
    """The `nvcc` extra if the driver can run what it compiles, or without a driver if CUDAARCHS is set."""
    driver = runpy.run_path(str(ROOT / "shared_cuda" / "driver.py"))["driver_cuda_version"]()
    wanted = driver >= _COMPILERS_CUDA if driver else bool(os.environ.get("CUDAARCHS"))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return project["optional-dependencies"]["nvcc"] if wanted else []


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *compiler_requirements()]


def get_requires_for_build_editable(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [*build.get_requires_for_build_editable(config_settings), *compiler_requirements()]


def __getattr__(hook: str) -> Any:
    return getattr(build, hook)


if __name__ == "__main__":
    print(*compiler_requirements(), sep="\n")
