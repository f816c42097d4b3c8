"""Builds the kernels for this GPU, runs their tests and the methods' on it, and benchmarks them beside gsplat.

    python benchmarks/gpu_check.py

It needs torch, nvcc, CMake and Ninja, but neither nerfstudio nor a network: docs/kernels.md says how to bring the
other packages along. The modules are built into shared_cuda/.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "gpu"
STEPS = ("build", "tests", "gsplat", "benchmark")
TESTS = ("tests/kernels", "tests/training", "tests/reorg/test_blending_depth.py", "tests/reorg/test_reorganise.py")
COMMAND_TESTS = ("tests/host", "tests/reorg/test_real_photos.py", "tests/graphreg", "tests/instgs", "tests/ground")
GSPLAT_TESTS = "tests/kernels/test_gsplat.py"


class Check:
    """Runs commands with their output in log files, and remembers how each ended."""

    def __init__(self, packages: Path, output: Path, architecture: tuple[int, int]) -> None:
        self.output = output
        self.architecture = architecture
        self.started = time.monotonic()
        self.passed: dict[str, bool] = {}
        self.environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), str(packages), os.environ.get("PYTHONPATH")])),
            "PYTHONUNBUFFERED": "1",
            # For gsplat, which compiles at first use.
            "MAX_JOBS": str(os.cpu_count()),
            "TORCH_CUDA_ARCH_LIST": "{}.{}".format(*architecture),
            "TORCH_EXTENSIONS_DIR": str(BUILD / "extensions"),
        }

    def start(self, name: str, *command: str | Path) -> subprocess.Popen[bytes]:
        with (self.output / f"{name}.log").open("w") as log:
            return subprocess.Popen(
                command, cwd=ROOT, env=self.environment, stdout=log, stderr=log, start_new_session=True
            )

    def finish(self, name: str, process: subprocess.Popen[bytes], by: float | None = None, lines: int = 1) -> bool:
        """Waits until `by` seconds after the start at most, and prints the end of the log."""
        try:
            process.wait(None if by is None else max(0, self.started + by - time.monotonic()))
        except subprocess.TimeoutExpired:
            print(f"{name} ran out of time")
        finally:
            stop(process)
        self.passed[name] = passed = process.returncode == 0
        print(f"== {name}: {'done' if passed else 'FAILED'} at {time.monotonic() - self.started:.0f} s")
        log = (self.output / f"{name}.log").read_text(errors="replace").splitlines()
        print(*(line[:200] for line in log[-(lines if passed else max(lines, 25)) :]), sep="\n", flush=True)
        return passed

    def run(self, name: str, *command: str | Path, lines: int = 1) -> bool:
        return self.finish(name, self.start(name, *command), lines=lines)

    def build(self) -> bool:
        nanobind = subprocess.check_output([sys.executable, "-m", "nanobind", "--cmake_dir"], env=self.environment)
        options = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CUDA_ARCHITECTURES": "{}{}-real".format(*self.architecture),
            "Python_EXECUTABLE": sys.executable,
            "nanobind_DIR": nanobind.decode().strip(),
        }
        return (
            self.run("configure", "cmake", "-B", BUILD, "-G", "Ninja", *(f"-D{k}={v}" for k, v in options.items()))
            and self.run("build", "cmake", "--build", BUILD)
            and self.run("install", "cmake", "--install", BUILD, "--prefix", ROOT)
        )

    def test(self, name: str, *arguments: str) -> bool:
        return self.run(name, sys.executable, "-m", "pytest", "-q", "--tb=short", "-rsfE", *arguments)


def stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--steps", nargs="+", choices=[*STEPS, "commands"], default=STEPS, help="commands needs nerfstudio"
    )
    parser.add_argument("--packages", type=Path, default=ROOT / "build" / "packages", help="more Python packages")
    parser.add_argument("--output", type=Path, default=BUILD / "results", help="a folder for logs and figures")
    parser.add_argument("--patience", type=float, default=440, help="seconds after which to go on without gsplat")
    options, for_benchmark = parser.parse_known_args()
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    for program in ("cmake", "ninja"):
        if shutil.which(program) is None:
            parser.error(f"{program} is not on the PATH")
    output = options.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    check = Check(options.packages.resolve(), output, torch.cuda.get_device_capability())

    # gsplat takes minutes to compile, so it does that meanwhile. Nothing is timed until it has finished.
    first_use = "from shared_cuda.gsplat_build import load_gsplat_kernels; load_gsplat_kernels()"
    compiling = check.start("gsplat", sys.executable, "-c", first_use) if "gsplat" in options.steps else None
    try:
        if "build" in options.steps and not check.build():
            return 1
        if "tests" in options.steps:
            check.test("tests", *TESTS, "--ignore", GSPLAT_TESTS)
        if "commands" in options.steps:
            check.test("commands", *COMMAND_TESTS)
        with_gsplat = compiling is not None and check.finish("gsplat", compiling, options.patience)
    finally:
        if compiling is not None:
            stop(compiling)
    if with_gsplat:
        check.test("gsplat-tests", GSPLAT_TESTS)
    if "benchmark" in options.steps:
        files = ("--output", output / "figures.json", "--profile", output / "profile.txt")
        choice = [] if with_gsplat else ["--without-gsplat"]
        check.run("benchmark", sys.executable, "-m", "benchmarks.gpu", *files, *choice, *for_benchmark, lines=30)
    failed = [name for name, passed in check.passed.items() if not passed]
    print(f"Failed: {', '.join(failed)}." if failed else "All passed.", f"Logs are in {output}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
