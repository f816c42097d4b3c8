"""The commands of `ns-splat` that only read and write splats."""

import json
import logging
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from tyro.conf import FlagCreatePairsOff, Positional

from ns_splat.errors import InputError
from ns_splat.files.inputs import location_of, may_be_run
from ns_splat.files.refusal import blaming
from ns_splat.files.rewriting import convert, load, load_for, save
from ns_splat.files.splats import DEFAULT_SPZ, SpzOptions
from ns_splat.page import convert_to_page, is_page
from ns_splat.scene import cleaning, extent, levelling, scene_edits
from ns_splat.scene.axis_flip import AxisFlip
from ns_splat.scene.camera import Camera
from ns_splat.scene.scene_edits import Scene
from ns_splat.scene.similarity import Similarity

logger = logging.getLogger(__name__)

Axis = Literal["x", "y", "z", "-x", "-y", "-z"]
Switch = FlagCreatePairsOff[bool]


@dataclass(frozen=True)
class Info:
    """Print a splat's size, SH degree, mode and extent. A sky is counted, and is no part of the extent."""

    input: Positional[Path]
    """A splat file, a SOG folder or a run."""
    json: Switch = False
    """Print JSON."""
    spz: SpzOptions = DEFAULT_SPZ

    def run(self) -> None:
        gaussians = load(self.input, self.spz)
        sky = extent.is_sky(gaussians)
        scene = gaussians.with_sh_degree(0)[~sky] if sky.any() else gaussians
        centre, radius = extent.bounding_sphere(scene.means)
        facts = {
            "gaussians": len(gaussians),
            "sky": int(sky.sum()),
            "sh_degree": gaussians.sh_degree,
            "antialiased": gaussians.antialiased,
            "origin": gaussians.origin.tolist(),
            "centre": (centre + gaussians.origin).tolist(),
            "radius": radius,
            "typical_size": extent.typical_size(scene),
            "min": ([axis.min() for axis in scene.means.T] + gaussians.origin).tolist(),
            "max": ([axis.max() for axis in scene.means.T] + gaussians.origin).tolist(),
        }
        if self.json:
            print(json.dumps(facts, indent=2))
            return
        decimals = max(0, 4 - int(np.floor(np.log10(radius))))
        for name, fact in facts.items():
            values = fact if isinstance(fact, list) else [fact]
            words = [f"{value:.{decimals}f}" if isinstance(value, float) else str(value) for value in values]
            print(f"{name.replace('_', ' '):<13}", *words)


@dataclass(frozen=True)
class _Rewrite:
    input: Positional[Path]
    """A splat file, a SOG folder or a run."""
    output: Positional[Path]
    """Its suffix gives the format: .ply, .compressed.ply, .splat, .spz, .sog, .glb, .gltf, .instgs,
    FOLDER/meta.json, or FOLDER/lod-meta.json for a streamed SOG with levels of detail."""
    spz: SpzOptions = DEFAULT_SPZ
    exact: Switch = False
    """Keep the background of an .instgs output in float32, and do not compress it as a SOG."""


@dataclass(frozen=True)
class Convert(_Rewrite):
    """Write a splat in another format or with fewer Gaussians, or as an .html page that any browser shows."""

    sh_degree: Literal[0, 1, 2, 3] | None = None
    """Keep only the SH bands up to this one. 0 is plain colour."""
    budget: str | None = None
    """Merge Gaussians down to a count (200k), a share (25%) or a file size (5MB)."""
    add: tuple[Path, ...] = ()
    """More splats in the same frame, to be written with it as one."""
    up: Axis | None = None
    """Which way is up in an .html page. By default that of a run's photos, or else a guess from the splat's shape."""
    keep_location: Switch = False
    """State the latitude and longitude of a splat that GPS has placed. By default the output does not give it away."""

    def run(self) -> None:
        inputs = [self.input, *self.add]
        if is_page(self.output):
            if self.exact:
                raise InputError("--exact is for .instgs outputs")
            up = direction_of(self.up) if self.up else None
            convert_to_page(inputs, self.output, up, self.spz, self.sh_degree, self.budget, self.keep_location)
            return
        if self.up:
            raise InputError("--up is for .html pages; `ns-splat transform` turns a splat")
        convert(inputs, self.output, self.spz, self.sh_degree, self.exact, self.budget, self.keep_location)


@dataclass(frozen=True)
class Transform(_Rewrite):
    """Mirror, move, turn, scale or level a splat, in the order listed. View-dependent colour turns too."""

    mirror: Literal["x", "y", "z"] | None = None
    """Reverse this axis, which undoes a left-handed export."""
    matrix: Path | None = None
    """A JSON file with a 4x4 similarity as a list of rows. It may also mirror."""
    level: Switch = False
    """Turn the ground to face --up, at height 0."""
    up: Axis = "-y"
    """The up axis after --level. Web viewers show a PLY with -y up."""
    rough_up: Axis | None = None
    """The axis nearest to up before --level. Needed only if there are no photos and the shape leaves a doubt."""
    recentre: Switch = False
    """Move the splat's middle to zero. With --level, its height stays."""
    scale: float = 1.0
    """A factor, about zero."""
    rotate: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Degrees about the fixed x, y and z axes, in that order."""
    translate: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """A shift."""

    def run(self) -> None:
        from scipy.spatial.transform import Rotation

        if not 0 < self.scale < np.inf or not np.isfinite([*self.rotate, *self.translate]).all():
            raise InputError("--scale must be positive, and --scale, --rotate and --translate finite")
        signs = np.array([-1.0 if axis == self.mirror else 1.0 for axis in "xyz"])
        target_from_source, signs = _read_matrix(self.matrix, signs) if self.matrix else (Similarity(), signs)
        scene = load_for(self.output, [self.input], self.spz)
        if signs.min() < 0:
            scene = scene_edits.mirrored(scene, AxisFlip(signs))
        gaussians = scene.expanded(max_sh_degree=0) if scene.templates else scene.background
        up = direction_of(self.up)
        if self.level:
            rough_up = direction_of(self.rough_up) if self.rough_up else None
            cameras = [_mirrored(camera, signs).transformed(target_from_source) for camera in _cameras_of(self.input)]
            some = gaussians.map(lambda array: extent.sample(array, 100_000)).transformed(target_from_source)
            with blaming(self.input, InputError):
                target_from_source = levelling.levelled_from_source(some, up, rough_up, cameras) @ target_from_source
        if self.recentre:
            middle = extent.bounding_sphere(gaussians.means[~extent.is_sky(gaussians)])[0]
            centre = target_from_source.apply(middle + gaussians.origin)
            target_from_source = Similarity(translation=self.level * (centre @ up) * up - centre) @ target_from_source
        rotation = Rotation.from_euler("xyz", self.rotate, degrees=True).as_matrix()
        target_from_source = Similarity(rotation, np.array(self.translate), self.scale) @ target_from_source

        scene = scene_edits.transformed(scene, target_from_source)
        plain = scene.background
        if len(plain) and not extent.needs_origin(plain):  # Other tools ignore an origin, so give one only if needed.
            scene = replace(scene, background=plain.with_origin(np.zeros(3)))
        save(scene, self.output, self.spz, self.exact)
        print(json.dumps((target_from_source.matrix * [*signs, 1] + 0.0).tolist()))


@dataclass(frozen=True)
class Clean(_Rewrite):
    """Crop a splat, and drop its floaters and the Gaussians too faint to see."""

    crop: tuple[float, float, float, float, float, float] | None = None
    """Keep the box from the corner X Y Z to the corner X Y Z."""
    keep_floaters: Switch = False
    """Do not look for floaters."""
    isolation: float = 8.0
    """How many times farther from its neighbours than usual a floater is. Lower drops more."""
    min_opacity: float = 1 / 255
    """Drop fainter Gaussians. Renderers skip those below the default."""
    keep_location: Switch = False
    """State the latitude and longitude of a splat that GPS has placed. By default the output does not give it away."""

    def run(self) -> None:
        if not (self.isolation >= 1 and 0 <= self.min_opacity < 1):
            raise InputError("--isolation must be at least 1, and --min-opacity from 0 to below 1")
        scene = load_for(self.output, [self.input], self.spz, self.keep_location)
        location = location_of(self.input) if self.keep_location else None
        if self.crop:
            low, high = np.sort(np.reshape(self.crop, (2, 3)), axis=0)
            outside = ~cleaning.inside_box(scene.expanded(), low, high)
            scene = self._drop(scene, outside, "outside the box", exactly=True)
        scene = self._drop(scene, cleaning.fainter_than(scene.expanded(), self.min_opacity), "too faint")
        if not self.keep_floaters:
            scene = self._drop(scene, cleaning.floaters(scene.expanded(), self.isolation), "floaters")
        save(scene, self.output, self.spz, self.exact, location)

    def _drop(self, scene: Scene, dropped: np.ndarray, why: str, exactly: bool = False) -> Scene:
        if dropped.all():
            raise InputError(f"{self.input}: nothing would be left: all its Gaussians are {why}")
        scene = scene_edits.thinned(scene, ~dropped, exactly)
        logger.info(f"dropped as {why}: {len(dropped) - len(scene):,}")
        return scene


def direction_of(axis: Axis) -> np.ndarray:
    return np.eye(3)["xyz".index(axis[-1])] * (-1 if axis[0] == "-" else 1)


def _cameras_of(path: Path) -> list[Camera]:
    """Some cameras of a run's photos, as they were held. There are none for a file, or if the photos are gone."""
    if not may_be_run(path):
        return []
    from ns_splat.files.captures import cameras_as_held
    from ns_splat.files.posed_scene import photographed
    from ns_splat.files.runs import capture_of

    return cameras_as_held(photographed(capture_of(path)))


def _mirrored(camera: Camera, signs: np.ndarray) -> Camera:
    """The camera that sees the mirrored world the same way up, with left and right swapped."""
    matrix = np.diag([signs.prod(), 1, 1, 1]) @ camera.camera_from_world.matrix @ np.diag([*signs, 1])
    return replace(camera, camera_from_world=Similarity.from_matrix(matrix))


def _read_matrix(path: Path, signs: np.ndarray) -> tuple[Similarity, np.ndarray]:
    """The matrix as a similarity, and the signs of the axes before it: `signs`, with x reversed if it mirrors."""
    try:
        matrix = np.array(json.loads(path.read_bytes()), np.float64, ndmin=2)
        own = np.array([np.copysign(1, np.linalg.det(matrix[:3, :3])), 1, 1])
        return Similarity.from_matrix(matrix * [*own, 1]), signs * own
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: not a 4x4 similarity in JSON: {error}") from error


@dataclass(frozen=True)
class View:
    """Open a splat in nerfstudio's viewer."""

    input: Positional[Path]
    """A splat file, a SOG folder or a run."""
    up: Axis | None = None
    """Which way is up. By default that of a run's photos, or else a guess from the splat's shape."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: int | None = None
    """By default 7007, or a free one if that is taken."""
    spz: SpzOptions = DEFAULT_SPZ

    def run(self) -> None:
        from ns_splat.files.posed_scene import read_posed_scene

        posed = read_posed_scene(self.input, direction_of(self.up) if self.up else None, self.spz)
        # The viewer imports splatfacto, whose torch.compile would load a compiler for seconds.
        os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")
        from ns_splat.host.viewer.bare import show

        axes = [] if self.spz.axes == DEFAULT_SPZ.axes else ["--spz.axes", self.spz.axes]
        show(posed, [self.input.absolute(), *axes], self.host, self.port)
