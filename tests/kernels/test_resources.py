"""What ptxas reported for each of our CUDA kernels, on each architecture that was built."""

import math
import re

import pytest

from shared_cuda import backends
from tests.kernels.emulating import beside

# Threads in a block, and the fewest warps that a multiprocessor must be able to hold.
KERNELS = {
    "project_forward": (128, 20),
    "project_and_step": (128, 16),
    "place_members": (128, 24),
    "sum_members": (128, 8),
    "count_tiles": (256, 32),
    "count_warps": (256, 32),
    "write_pairs": (256, 32),
    "find_starts": (256, 32),
    "paint": (64, 24),
    "replay": (64, 16),
    "convert_moments": (256, 32),
    "compare_strips": (256, 16),
    "step_values": (256, 32),
    "tally_footprints": (256, 32),
    "number_points": (256, 32),
    "bound_nodes": (256, 32),
    "key_points": (256, 32),
    "gather_points": (256, 32),
    "search_tree": (128, 32),
}
# A multiprocessor's warps, blocks and KB of shared memory. Other architectures are held to the limits of 86.
LIMITS = {75: (32, 16, 64), 80: (64, 32, 164), 86: (48, 16, 100), 90: (64, 32, 228), 100: (64, 32, 228)}
ENTRY = re.compile(
    r"entry function '(?P<name>_ZN5splat\w+)' for 'sm_(?P<sm>\d+)\w?'.*?(?P<stack>\d+) bytes stack frame, "
    r"(?P<spills>\d+) bytes spill stores.*?Used (?P<registers>\d+) registers(?:[^\n]*?(?P<shared>\d+) bytes smem)?",
    re.DOTALL,
)


def resident_warps(sm, threads, registers, shared):
    most_warps, most_blocks, kilobytes = LIMITS.get(sm, LIMITS[86])
    # Each quarter of a multiprocessor has 512 registers a lane, given out in eights.
    by_registers = 4 * (512 // (8 * math.ceil(registers / 8)))
    by_memory = 1024 * kilobytes // max(256, 256 * math.ceil(shared / 256) + (1024 if sm >= 80 else 0))
    return threads // 32 * min(most_blocks, by_memory, min(most_warps, by_registers) // (threads // 32))


@pytest.fixture(scope="module")
def entries():
    if not (backends.is_built("cuda") and beside("cuda", ".ptxas").is_dir()):
        pytest.skip("needs a build with nvcc and SPLAT_TEST_MODULES")
    found = []
    for report in beside("cuda", ".ptxas").iterdir():
        for match in ENTRY.finditer(report.read_text()):
            kernel = next((name for name in KERNELS if f"{len(name)}{name}" in match["name"]), match["name"])
            found.append((kernel, {key: int(value) for key, value in match.groupdict("0").items() if key != "name"}))
    return found


def test_every_kernel_is_accounted_for(entries):
    assert {kernel for kernel, _ in entries} == set(KERNELS)


def test_no_kernel_spills_or_has_a_stack(entries):
    assert [(kernel, used) for kernel, used in entries if used["stack"] or used["spills"]] == []


def test_enough_warps_fit_a_multiprocessor(entries):
    for kernel, used in entries:
        threads, wanted = KERNELS[kernel]
        assert resident_warps(used["sm"], threads, used["registers"], used["shared"]) >= wanted, (kernel, used)
