"""Runs this folder's tests on the emulated CUDA kernels, in a process that has AddressSanitizer."""

import subprocess
import sys
from pathlib import Path

import pytest

from shared_cuda import backends
from tests.kernels.emulating import sanitised_environment


@pytest.mark.skipif(not backends.is_built("emulated"), reason="the emulation needs SPLAT_TEST_MODULES, Linux and GCC")
def test_the_cuda_kernels_pass_the_suite_on_the_host():
    folder = Path(__file__).parent
    # Only Python's output is captured, or a sanitizer's report would die with the process.
    options = ["-k", "emulated", "-v", "--capture=sys", "--tb=short", "-p", "no:cacheprovider", "-p", "no:faulthandler"]
    command = [sys.executable, "-m", "pytest", folder, *options]
    run = subprocess.run(command, cwd=folder.parents[1], env=sanitised_environment(), capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr[:8000]
    assert "match_the_reference[emulated-16-True] PASSED" in run.stdout
    assert "test_a_wrong_gradient_is_caught PASSED" in run.stdout
