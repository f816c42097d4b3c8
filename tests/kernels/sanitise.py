"""Runs this folder's tests on the CPU kernels under AddressSanitizer with UBSan, and under ThreadSanitizer.

It then plants a fault for each sanitizer in a copy of the source, and fails unless that is reported. It needs Linux
and GCC. From the root of the repository: python -m tests.kernels.sanitise
"""

import importlib.util
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.kernels.emulating import ASAN_OPTIONS

ROOT = Path(__file__).resolve().parents[2]
TESTS = ["adam", "hostile", "instancing", "layouts", "learning", "loss", "projection", "rasterise", "tally"]
PLANTED_IN, PLANTED_AT = "shared_cuda/csrc/cpu/tally.cpp", "tally_one(t, index);"


@dataclass(frozen=True)
class Sanitizer:
    flags: str
    library: str
    faults: dict[str, str]
    """What its report must say, and the code that deserves it."""


SANITIZERS = {
    "address": Sanitizer(
        "address,undefined,float-cast-overflow",
        "asan",
        {
            "AddressSanitizer: heap-buffer-overflow": "tally_one(t, index + 1);",
            "runtime error: shift exponent": "tally_one(t, index << t.count);",
        },
    ),
    "thread": Sanitizer("thread", "tsan", {"ThreadSanitizer: data race": "tally_one(t, index % 100);"}),
}


def build(folder, sanitizer, backends, planted=PLANTED_AT):
    """From a copy of the source. Files that did not change are not compiled again."""
    for part in ("cmake", "shared_cuda/csrc", "tests/kernels/emulation"):
        shutil.copytree(ROOT / part, folder / part, dirs_exist_ok=True)
    shutil.copy2(ROOT / "CMakeLists.txt", folder)
    (folder / PLANTED_IN).write_text((ROOT / PLANTED_IN).read_text().replace(PLANTED_AT, planted))
    options = {
        "CMAKE_BUILD_TYPE": "None",
        "SPLAT_CUDA": "OFF",
        "SPLAT_TEST_MODULES": "ON",
        "SPLAT_SANITISE": sanitizer.flags,
        "Python_EXECUTABLE": sys.executable,
        "nanobind_DIR": output_of(sys.executable, "-m", "nanobind", "--cmake_dir"),
    }
    output_of("cmake", "-G", "Ninja", "-S", folder, "-B", folder / "out", *(f"-D{k}={v}" for k, v in options.items()))
    output_of("cmake", "--build", folder / "out", "--target", *(f"_{name}" for name in backends))


def output_of(*command):
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stdout + run.stderr)
    return run.stdout.strip()


def run_tests(folder, sanitizer, backends, *selection):
    libraries = [output_of("c++", f"-print-file-name=lib{name}.so") for name in (sanitizer.library, "stdc++")]
    environment = {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": ASAN_OPTIONS,
        "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
        "OMP_WAIT_POLICY": "passive",
        "SPLAT_SANITISED_BACKENDS": " ".join(backends),
    }
    child = f"from tests.kernels.sanitise import run_pytest; run_pytest({str(folder / 'out')!r}, *{selection!r})"
    # GCC's ThreadSanitizer does not start where addresses are as random as recent kernels make them.
    command = ["setarch", "-R", "env", *(f"{k}={v}" for k, v in environment.items()), sys.executable, "-c", child]
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def run_pytest(modules, *selection):
    """With the modules of this folder in the place of the installed ones, and three threads."""
    import pytest
    import torch

    torch.set_num_threads(3)
    for name in os.environ["SPLAT_SANITISED_BACKENDS"].split():
        spec = importlib.util.spec_from_file_location(f"shared_cuda._{name}", next(Path(modules).glob(f"_{name}.*so")))
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    # Only Python's output is captured, or a sanitizer's report would die with the process.
    options = ["-q", "--capture=sys", "--tb=short", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    sys.exit(pytest.main([*selection, *options]))


def main(
    sanitizers: tuple[str, ...] = tuple(SANITIZERS),
    backends: tuple[str, ...] = (),
    work: Path = ROOT / "build/sanitise",
):
    """Builds into `work`. By default every back end that this processor runs is tested."""
    from shared_cuda.modules import cpu_backends

    tests = [f"tests/kernels/test_{each}.py" for each in TESTS]
    backends = backends or (*cpu_backends(), "portable16")
    for name in sanitizers:
        sanitizer, folder = SANITIZERS[name], work.resolve() / name
        build(folder, sanitizer, backends)
        run = run_tests(folder, sanitizer, backends, *tests, "tests/kernels/test_threads.py", "-k", "not forked")
        if run.returncode:
            sys.exit(run.stdout)
        print(f"{sanitizer.flags} on {', '.join(backends)}: {run.stdout.splitlines()[-1]}", flush=True)
        for report, fault in sanitizer.faults.items():
            build(folder, sanitizer, backends[:1], fault)
            run = run_tests(folder, sanitizer, backends[:1], "tests/kernels/test_threads.py", "-k", "depend")
            if not run.returncode or report not in run.stdout:
                sys.exit(f"{run.stdout}\nThe planted fault `{fault}` was not reported.")
            print(f"  A planted fault was reported: {report}", flush=True)


if __name__ == "__main__":
    import tyro

    tyro.cli(main)
