"""One process against several on this machine: every method on a small generated scene, and `splat` on real ones.

    python benchmarks/distributed.py [--processes 1 2] [--cases instgs fox] [--device-type cuda]

The times are those of report.json, without starting the processes. They mean something only on a quiet machine.
"""

from __future__ import annotations

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from faults import METHODS, quality, write_inputs
from running import DATA

from tests.host.conftest import report, train

_SMALL = ["--max-pixels", "60000", "--max-num-iterations", "2000", "--budget", "15000"]
CASES = {method: [method, *flags.split()] for method, flags in METHODS.items()} | {
    scene: ["splat", "--data", str(DATA / scene), *_SMALL] for scene in ("fox", "castle/whole")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--device-type", default="cpu")
    options = parser.parse_args()
    rows = ["| Case | Processes | Held-out PSNR | Transforms differ by | Seconds by stage |", "|---" * 5 + "|"]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["NS_SPLAT_CACHE"] = f"{scratch}/cache"
        if METHODS.keys() & options.cases:
            write_inputs()
        for case in options.cases:
            first = None
            for count in options.processes:
                flags = ["--machine.num-devices", count, "--machine.device-type", options.device_type]
                run = train(Path(scratch, f"{case}-{count}"), *CASES[case], *flags)
                psnr, places = quality(run)
                first = places if first is None else first
                stages = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in report(run)["seconds"].items())
                rows.append(f"| {case} | {count} | {psnr:.2f} | {(places - first).abs().max():.1g} | {stages} |")
                shutil.rmtree(os.environ["NS_SPLAT_CACHE"], ignore_errors=True)
    print("", *rows, sep="\n")


if __name__ == "__main__":
    main()
