"""`ground` on collections and single photos that fit a reference, and on those that do not."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
import tyro
from PIL import Image, ImageOps
from scipy.spatial.transform import Rotation

from benchmarks.ground_inputs import DINO, heading, reference_of, row, trained, true_frame
from benchmarks.running import DATA
from ns_ground.collection import read_collections
from ns_ground.export import JOINED, export
from ns_ground.features.renderer import Renderer
from ns_ground.grounding import ground
from ns_ground.reference import Reference, distil
from ns_ground.shots import moved
from ns_splat.align.distances import degrees_between
from ns_splat.align.score import OUTLYING
from ns_splat.files.captures import Shot, load_photos, read_capture
from ns_splat.job.views import HOLDOUT
from ns_splat.scene.camera import Camera
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.viewing import evenly_spaced

TUNED_ON = ("castle", "beach", "sacre_coeur")
HELD_OUT = ("hall", "fountain", "courtyard")
IN_ONE_COURTYARD = ("castle", "fountain", "courtyard")
STRANGERS = (("castle/portal", "office/part_b", "cars/whole"), ("hall/west", "office/part_b", "cars/whole"))
"""Photos of other places: for the other scenes, and for those in that courtyard."""
SINGLES = 4  # photos of each scene


@dataclass(frozen=True)
class Scene:
    reference: Path
    groups: list[list[Shot]]
    """Photos that the reference was not trained on, with their true cameras in its frame."""
    shared: int = 0
    """How many at the start of the first group it was trained on after all."""


@dataclass(frozen=True)
class Trial:
    kind: str
    reference: Reference
    path: Path
    truth: Sequence[Shot] = ()
    """Empty if it has no place in the reference."""


def main(runs: Path, scenes: tuple[str, ...] = TUNED_ON + HELD_OUT) -> None:
    """References are trained under `runs`, unless they are there. Errors are medians over the placed photos."""
    heading("Scene", "Input", "Photos", "Placed", "Wrong", "Degrees", "Position", "Corners, each input", "CPU s")
    for name in scenes:
        scene = _scene(name, runs)
        strangers = [read_capture(DATA / path).shots[3] for path in STRANGERS[name in IN_ONE_COURTYARD]]
        trials = list(_trials(scene, strangers, runs / "photos" / name))
        for kind in dict.fromkeys(trial.kind for trial in trials):
            _measure(name, [trial for trial in trials if trial.kind == kind], runs / "posed")


def _scene(name: str, runs: Path) -> Scene:
    if name in ("castle", "hall"):
        folders = ("portal", "arches") if name == "castle" else ("west", "east")
        groups = [moved(read_capture(DATA / name / each).shots, true_frame(name, each)) for each in folders]
        return Scene(trained(runs, DATA / name / "reference", 700, 40_000, 0), groups)
    if name == "fountain":
        return Scene(DATA / name / "opensplat.ply", [read_capture(DATA / name).split(HOLDOUT)[1]])
    if name == "courtyard":
        groups = [list(read_capture(path).shots) for path in (DATA / name / "entry", DATA / "fountain")]
        return Scene(trained(runs, DATA / name / "yard", 1300, 80_000, HOLDOUT), groups)
    # Plain photos have no truth. All are posed together, and the reference is trained on some with those poses.
    whole = read_collections([DATA / name], runs / name / "whole")[0]
    shots = whole.capture.shots
    new = shots[7:] if name == "beach" else shots[1::3]
    old = shots[:10] if name == "beach" else tuple(shot for shot in shots if shot not in new)
    export(runs / name, [(replace(whole, capture=replace(whole.capture, shots=old)), Similarity())])
    return Scene(trained(runs, runs / name / JOINED, 700, 40_000, 0), [list(new)], len({*old} & {*new}))


def _trials(scene: Scene, strangers: Sequence[Shot], folder: Path) -> Iterator[Trial]:
    reference = reference_of(scene.reference)
    for number, group in enumerate(scene.groups):
        if len(group) > 2:
            yield Trial("plain collections", reference, _copied(group, folder / f"plain-{number}"), group)
    unseen = [shot for group in scene.groups for shot in group][scene.shared :]
    singles = evenly_spaced(unseen, SINGLES)
    for number, shot in enumerate(singles):
        yield Trial("single photos", reference, _copied([shot], folder / f"single-{number}"), [shot])
    for number, shot in enumerate(singles):
        yield Trial("mirror images", reference, _copied([shot], folder / f"mirror-{number}", mirrored=True))
    if len(group := scene.groups[0]) > 2:
        yield Trial("mirror images", reference, _copied(group[:6], folder / "mirror", mirrored=True))
    for number, shot in enumerate(strangers):
        yield Trial("other places", reference, _copied([shot], folder / f"stranger-{number}"))
    if len(scene.groups) > 1:
        yield from _look_alikes(reference, evenly_spaced(scene.groups[0], 5)[1:4], folder)


def _copied(shots: Sequence[Shot], folder: Path, mirrored: bool = False) -> Path:
    """A folder of the photos without their cameras, or the file if there is only one."""
    folder.mkdir(parents=True, exist_ok=True)
    for shot in shots:
        if mirrored:
            with Image.open(shot.path) as image:
                ImageOps.mirror(image).save(folder / shot.path.name, quality=95, exif=image.getexif())
        else:
            shutil.copyfile(shot.path, folder / shot.path.name)
    return folder if len(shots) > 1 else folder / shots[0].path.name


def _look_alikes(reference: Reference, shots: Sequence[Shot], folder: Path) -> Iterator[Trial]:
    """One side of some photos, against the reference without it. The same windows and furniture remain elsewhere."""
    for side in (-1, 1):
        cameras = []
        paths = []
        for photo in load_photos(shots, reference.options.max_pixels):
            wide = photo.camera
            turn = Rotation.from_rotvec([0, -side * np.arctan(wide.width / 4 / wide.fx), 0]).as_matrix()
            size = round(0.42 * wide.width), round(0.85 * wide.height)
            narrow = Camera(
                Similarity(turn) @ wide.camera_from_world, wide.fx, wide.fx, size[0] / 2, size[1] / 2, *size
            )
            rgb = cv2.warpPerspective(photo.rgb, _matrix(narrow) @ turn @ np.linalg.inv(_matrix(wide)), size)
            cameras.append(narrow)
            paths.append(folder / f"side{side}-{len(paths)}.png")
            Image.fromarray(rgb).save(paths[-1])
        rest = _without(reference, cameras)
        yield from (Trial("look-alikes", rest, path) for path in paths)


def _matrix(camera: Camera) -> np.ndarray:
    return np.array([[camera.fx, 0, camera.cx - 0.5], [0, camera.fy, camera.cy - 0.5], [0, 0, 1]])


def _without(reference: Reference, cameras: Sequence[Camera]) -> Reference:
    """The reference without what the cameras see, which is blacked out in its photos too."""
    gaussians = reference.whole.gaussians
    seen = np.any([camera.sees(gaussians.means.numpy() + gaussians.origin) for camera in cameras], axis=0)
    rest = Renderer(gaussians[torch.from_numpy(~seen)], reference.options)
    photos = []
    for view in reference.views:
        kept = np.isfinite(rest.rgbd(view.photo.camera)[1])
        photos.append(view.photo if kept.mean() > 0.99 else replace(view.photo, rgb=view.photo.rgb * kept[..., None]))
    return distil(rest.gaussians, photos, DINO)


def _measure(scene: str, trials: Sequence[Trial], workspace: Path) -> None:
    started = time.process_time()
    errors = []
    shares = []
    photos = 0
    for trial in trials:
        true = {shot.path.name: shot.camera for shot in trial.truth}
        for outcome in ground(trial.reference, read_collections([trial.path], workspace)):
            shots = outcome.collection.capture.shots
            photos += len(shots)
            shares.append(f"{outcome.evidence.share if outcome.evidence else 0:.0%}" + "*" * (not outcome.reason))
            for shot in moved(shots, outcome.world_from_source) if outcome.world_from_source else ():
                errors.append(_errors(shot.camera, true[shot.name], trial.reference) if true else (np.inf, np.inf))
    found = np.reshape(errors, (-1, 2))
    wrong = (found > OUTLYING).any(axis=1)
    degrees, position = np.median(found[~wrong], axis=0) if (~wrong).any() else (np.nan, np.nan)
    figures = ["", ""] if np.isnan(degrees) else [f"{degrees:.2f}", f"{position:.2%}"]
    seconds = f"{time.process_time() - started:.0f}"
    row(scene, trials[0].kind, photos, len(found), wrong.sum(), *figures, " ".join(shares), seconds)


def _errors(found: Camera, true: Camera, reference: Reference) -> tuple[float, float]:
    """Degrees, and the position error as a share of the distance to the scene."""
    shift = float(np.linalg.norm(found.centre - true.centre))
    return degrees_between(found.camera_from_world, true.camera_from_world), shift / reference.whole.distance([true])


if __name__ == "__main__":
    tyro.cli(main)
