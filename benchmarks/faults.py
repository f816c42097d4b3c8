"""Kills every method at random moments, presses Ctrl-C, and fills its disk, on small generated scenes.

    python benchmarks/faults.py [--methods splat ground] [--kills 20] [--interrupts 4]

Each attempt starts with an empty cache and is resumed with `--load-dir`. Exits with 1 if any lost a checkpoint,
failed to resume, or ended with another quality. Moments are drawn in CPU time, so that a busy machine does not bias
them, from when the run has a folder.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from ns_graphreg.pair import Pair
from ns_graphreg.parts import Part
from ns_ground.optimisation.search import Search
from ns_instgs.finding.grouping import Grouping
from ns_splat.job.checkpoints import read_checkpoint
from ns_splat.training.course import Course
from tests import scenes
from tests.graphreg import yard
from tests.ground.rooms import Room, any_frame
from tests.host.conftest import flags, report, run
from tests.instgs import toys

METHODS = {
    "splat": "--data balls --budget 600 --max-num-iterations 200",
    "reorg": "--data balls --budget 600 --max-num-iterations 300",
    "graphreg": "--splats west east --ablation.nodes keypoints --max-num-iterations 60",
    "instgs": "--data toys --masks masks --budget 2000 --max-num-iterations 450",
    "ground": "--reference room --collections left right --search gdls --max-num-iterations 3",
}
_DECIBELS, _MOVED = 0.1, 1e-3


def write_inputs() -> None:
    scenes.write_capture(Path("balls"), *scenes.generated())
    yard.write_run(Path("west").absolute(), yard.part(-3, 1.5, 0, photos=5))
    yard.write_run(Path("east").absolute(), yard.part(-1.5, 3, 1, yard.frame(7), photos=5))
    scenes.write_capture(Path("toys"), *toys.generated())
    os.mkdir("masks")
    toys.write_masks(Path("masks"))
    room, views = Room().splat(), Room().views()[:2]
    corner = room[views[0].camera.sees(room.means) | views[1].camera.sees(room.means)]
    yard.write_run(Path("room").absolute(), Part(corner, views))
    Room().write(Path("left"), Room().walk(10, 3), any_frame(1))
    Room().write(Path("right"), Room().walk(35, 3), any_frame(2))


def fork(work: Callable[[], Any]) -> int:
    """This process has imported everything and computed nothing, so its children start at once."""
    sys.stdout.flush()
    if pid := os.fork():
        return pid
    code = 1
    try:
        code = work() or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(code)


def note_stages(file: Path) -> None:
    """Each slow stage adds a line to the file as it ends."""

    def noting(owner: Any, name: str, stage: Callable[..., str | None]) -> None:
        function = getattr(owner, name)

        def noted(*arguments: Any, **options: Any) -> Any:
            result = function(*arguments, **options)
            if ended := stage(*arguments):
                with file.open("a") as lines:
                    print(ended, file=lines)
            return result

        setattr(owner, name, noted)

    noting(Course, "advance", lambda course: course.stage.name if course.between_stages else None)
    noting(Grouping, "groups", lambda *_: "find")
    noting(Pair, "register", lambda *_: "register")
    noting(Search, "begin", lambda *_: "search")


def start(folder: Path, method: str, *given: object, full_after: float | None = None) -> tuple[Path, int]:
    """`ns-train` in a child, with the cache and the stage file that lie beside `folder`."""
    result, placed = flags(folder, method)
    folder.mkdir(parents=True)

    def work() -> Any:
        with open(folder / "log", "w") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        os.environ["NS_SPLAT_CACHE"] = str(folder.parent / "cache")
        note_stages(folder.parent / "stages")
        if full_after is not None:  # From then on no file can grow beyond the size of the log.
            signal.signal(signal.SIGPROF, lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)))
            signal.setitimer(signal.ITIMER_PROF, full_after)
        quiet = ["--vis", "tensorboard", "--logging.local-writer.enable", False, "--machine.device-type", "cpu"]
        # No server and no event log, whose writer has its own way with a full disk.
        with mock.patch("nerfstudio.utils.writer.setup_event_writer"):
            return run("ns-train", method, *placed, *quiet, "--steps-per-save", 25, *given)

    return result, fork(work)


def spend(pid: int, run: Path, seconds: float = 0.0) -> float:
    """Waits until the run has a folder, and has used that much CPU time since. Gives the time before."""
    process = psutil.Process(pid)

    def wait_for(reached: Callable[[], bool]) -> None:
        while process.status() != psutil.STATUS_ZOMBIE and not reached():
            time.sleep(0.004)

    wait_for(lambda: any(run.glob("[rc]*")))  # Its request or its config.
    before = float(sum(process.cpu_times()[:2]))
    wait_for(lambda: sum(process.cpu_times()[:2]) >= before + seconds)
    return before


def finish(pid: int) -> tuple[int, float]:
    """The exit code and the CPU time."""
    _, status, used = os.wait4(pid, 0)
    return os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime


def quality(run: Path) -> tuple[float, torch.Tensor]:
    facts = report(run)
    psnr = facts["scores"]["held_out"]["result"]["psnr"] if facts["scores"] else 0.0
    return psnr, torch.tensor([each["world_from_source"] for each in facts.get("transforms", [])] or [0.0])


def stages(folder: Path) -> Counter[str]:
    return Counter((folder / "stages").read_text().splitlines())


def attempt(folder: Path, method: str, fault: str, moment: float, whole: Path) -> Counter[str]:
    given = METHODS[method].split()
    first, pid = start(folder / "first", method, *given, full_after=moment if fault == "full disk" else None)
    if fault != "full disk":
        spend(pid, first, moment)
        os.kill(pid, signal.SIGKILL if fault == "kill" else signal.SIGINT)
    code, log = finish(pid)[0], (folder / "first/log").read_text()
    checkpoints = list(first.glob("nerfstudio_models/*"))
    counts = Counter({"attempts": 1, "had ended": code == 0, "before a checkpoint": not checkpoints})
    counts["in a write"] = any(first.glob(".partial*"))
    counts["LOST A CHECKPOINT"] = finish(fork(lambda: any(not read_checkpoint(path) for path in checkpoints)))[0] != 0
    if fault != "kill":
        expected = {"Ctrl-C": (0, 130), "full disk": (1,)}[fault]
        said = "Traceback" not in log and (code == 0 or "--load-dir" in log)
        counts["DID NOT END CLEANLY"] = code not in expected or not said

    second, pid = start(folder / "second", method, "--load-dir", first)
    if finish(pid)[0]:
        counts["DID NOT RESUME"] = 1
        return counts
    (psnr, places), (wanted_psnr, wanted_places) = quality(second), quality(whole)
    counts["ENDED WORSE"] = psnr < wanted_psnr - _DECIBELS or bool((places - wanted_places).abs().max() > _MOVED)
    counts["same bytes"] = (second / "splat.ply").read_bytes() == (whole / "splat.ply").read_bytes()
    counts.update(f"ended {stage} twice" for stage in stages(folder) - stages(whole.parents[3]))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--interrupts", type=int, default=4)
    parser.add_argument("--seed", type=int, default=0)
    options, failed = parser.parse_args(), False

    import nerfstudio.scripts.train  # noqa: F401
    from transformers import Dinov2Model  # noqa: F401

    torch.set_num_threads(1)
    os.chdir(scratch := Path(tempfile.mkdtemp(prefix="faults-")))
    assert finish(fork(write_inputs))[0] == 0
    for method in options.methods:
        whole, pid = start(scratch / method / "whole", method, *METHODS[method].split())
        before, (code, seconds) = spend(pid, whole), finish(pid)
        if code:
            sys.exit((scratch / method / "whole/log").read_text())
        print(f"{method}: {seconds:.1f} s of CPU, {', '.join(stages(scratch / method))}")
        moments = random.Random(f"{method}{options.seed}")
        for fault, times in (("kill", options.kills), ("Ctrl-C", options.interrupts), ("full disk", 1)):
            total = Counter[str]()
            for number in range(times):
                folder = scratch / method / f"{fault} {number}"
                moment = (
                    0.6 * seconds if fault == "full disk" else (seconds - before) * (number + moments.random()) / times
                )
                total += (counts := +attempt(folder, method, fault, moment, whole))
                if any(name.isupper() for name in counts):
                    failed = True
                    print(f"  see {folder}")
                else:
                    shutil.rmtree(folder)
            print(f"  {fault}: {json.dumps(total)}")
    if failed:
        sys.exit(1)
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
