"""Posing plain photos and video: how many are posed, how well, and how fast. Each figure is from an empty cache.

python -m benchmarks.posing poses RUNS fountain fox bonsai beach sacre_coeur courthouse
python -m benchmarks.posing peer RUNS fountain beach     # ns-process-data; needs colmap and ffmpeg on the PATH
python -m benchmarks.posing training RUNS fountain       # held-out PSNR on our poses and on the given ones
python -m benchmarks.posing long-video RUNS 1 10         # minutes of 4K
"""

from __future__ import annotations

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import av
import cv2
import numpy as np
import tyro
from scipy.optimize import least_squares

from benchmarks import other_path
from benchmarks.other_path_masks import masked
from benchmarks.other_path_splits import MAX_PIXELS
from benchmarks.running import BIN, DATA, Usage, measure
from ns_splat.align.closed_form import fit_similarity
from ns_splat.align.distances import degrees_between
from ns_splat.files.captures import Capture, load_photos, read_capture
from ns_splat.files.captures.pictures import resample
from ns_splat.scene.viewing import viewing_distance

POSED = ("fountain", "fox", "bonsai")
_PAN = 9  # pixels a frame
_POSE = "from ns_splat.sfm import pose; pose(*paths)"
_CHOOSE = "from ns_splat.sfm import video; video.extract_frames(*paths, video.VideoOptions())"


def poses(runs: Path, scenes: list[str], /) -> None:
    for name in scenes:
        usage = _measured(_POSE, _source(name), runs / name)
        summary = json.loads((runs / name / "posing.json").read_text())
        capture = read_capture(runs / name)
        print(f"{name}: {len(capture.shots)} of {summary['photos']} posed in {usage.cpu_seconds:.0f} CPU s")
        if name in POSED:
            degrees, share = errors(capture, read_capture(DATA / name))
            print(f"  median error {degrees:.2f} degrees and {share:.2%} of the viewing distance")
        if summary["gps_error"]:
            print(f"  {summary['gps_error']:.2f} m from GPS; the ground bulges by {bulge(capture):.2f} m")


def peer(runs: Path, scenes: list[str], /) -> None:
    for name in scenes:
        folder = runs / f"{name}-peer"
        flags = ["--data", _source(name), "--output-dir", folder, "--no-gpu", "--num-downscales", 0]
        # Its default, a vocabulary tree, is downloaded. For a few dozen photos, all pairs are no more work.
        usage = measure(BIN / "ns-process-data", "images", *flags, "--matching-method", "exhaustive")
        print(f"{name}: ns-process-data posed {len(read_capture(folder).shots)} in {usage.cpu_seconds:.0f} CPU s")


def training(runs: Path, scenes: list[str], /, seed: int = 0) -> None:
    """After `poses`, whose captures it reads. What two training photos saw is scored, as from another path."""
    for name in scenes:
        seen = None
        for label, capture in (("given", DATA / name), ("our", runs / name)):
            splat = other_path.trained(other_path.OURS, capture, runs / label / name, seed)[0]
            training, held_out = (load_photos(shots, MAX_PIXELS) for shots in read_capture(capture).split(8))
            seen = seen or [photo.mask for photo in masked(held_out, training, splat, views=2)]
            masks = (
                resample(mask * np.uint8(255), *photo.rgb.shape[1::-1]) == 255
                for mask, photo in zip(seen, held_out, strict=True)
            )
            scores = [
                other_path.psnr(splat, replace(photo, mask=mask)) for photo, mask in zip(held_out, masks, strict=True)
            ]
            print(f"{name} on {label} poses: {np.mean(scores):.2f} dB")


def long_video(runs: Path, minutes: list[float], /) -> None:
    """The choice of frames from two seconds of a pan, repeated. What follows it never has more than 400 frames."""
    runs.mkdir(parents=True, exist_ok=True)
    seconds = [runs / f"second-{number}.mp4" for number in range(2)]
    for number, path in enumerate(seconds):
        _write_second(path, _PAN * 30 * number)
    for length in minutes:
        with tempfile.TemporaryDirectory(dir=runs) as folder:
            video = Path(folder, "long.mp4")
            playlist = Path(folder, "list.txt")
            playlist.write_text("".join(f"file ../{path.name}\n" for path in seconds) * round(30 * length))
            measure("ffmpeg", "-f", "concat", "-safe", 0, "-i", playlist, "-c", "copy", video)
            usage = _measured(_CHOOSE, video, Path(folder))
            frames = len(list(Path(folder, "images").iterdir()))
        print(f"{length:g} min: {frames} frames in {usage.cpu_seconds:.0f} CPU s and {usage.peak_bytes / 1e9:.2f} GB")


def errors(found: Capture, given: Capture) -> tuple[float, float]:
    """The median error in degrees and in viewing distances, after a similarity has aligned the cameras' centres."""
    true = {Path(shot.name).name: shot.camera for shot in given.shots}
    ours = [shot.camera for shot in found.shots]
    theirs = [true[shot.name] for shot in found.shots]
    moved = fit_similarity(*(np.array([camera.centre for camera in cameras]) for cameras in (ours, theirs)))
    pairs = [(camera.transformed(moved), other) for camera, other in zip(ours, theirs, strict=True)]
    degrees = np.median([degrees_between(camera.camera_from_world, other.camera_from_world) for camera, other in pairs])
    distance = np.median([np.linalg.norm(camera.centre - other.centre) for camera, other in pairs])
    assert found.points is not None
    return float(degrees), float(distance / (moved.scale * viewing_distance(found.points.positions, ours)))


def bulge(capture: Capture) -> float:
    """The height of a robustly fitted dome's middle over its rim, which holds nine tenths of the points."""
    assert capture.points is not None
    points = capture.points.positions
    flat = points[:, :2] - np.median(points[:, :2], axis=0)
    flat /= np.quantile(np.linalg.norm(flat, axis=1), 0.9)
    terms = np.column_stack([1 - np.square(flat).sum(axis=1), flat, np.ones(len(flat))])
    start = np.array([0, 0, 0, np.median(points[:, 2])])
    return float(least_squares(lambda fit: terms @ fit - points[:, 2], start, loss="cauchy", f_scale=0.3).x[0])


def _source(name: str) -> Path:
    if name == "courthouse":
        return DATA / "courthouse.mp4"
    return DATA / name / "images" if (DATA / name / "images").is_dir() else DATA / name


def _measured(code: str, *paths: Path) -> Usage:
    """Of a process that runs the code on `paths`, with its imports."""
    with tempfile.TemporaryDirectory() as cache:
        start = "import sys, pathlib; paths = map(pathlib.Path, sys.argv[1:])"
        return measure("env", f"NS_SPLAT_CACHE={cache}", sys.executable, "-c", f"{start}; {code}", *paths)


def _write_second(path: Path, first: int) -> None:
    """A second of a pan in 4K, coded as many phones do: H.264 at 45 Mbit/s, with one key frame and no B-frames."""
    photo = cv2.resize(cv2.imread(str(DATA / "beach" / "DJI_0018.JPG")), (4800, 2700), interpolation=cv2.INTER_CUBIC)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "superfast", "bf": "0"})
        stream.width, stream.height = 3840, 2160
        stream.bit_rate = 45_000_000
        for left in range(first, first + 30 * _PAN, _PAN):
            frame = av.VideoFrame.from_ndarray(photo[:2160, left : left + 3840].copy(), "bgr24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"poses": poses, "peer": peer, "training": training, "long-video": long_video})
