"""The stage as a whole: draft the scene, guess the subject, draft it close up, and let SAM outline it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from ns_splat import ranks
from ns_splat.cutout.cropping import cropped, window_of
from ns_splat.cutout.focus import directions_to, focus_of, spread_views
from ns_splat.cutout.options import CutOutOptions, DraftOptions
from ns_splat.cutout.outlining import outline
from ns_splat.cutout.search import search
from ns_splat.errors import InputError
from ns_splat.files.cache import Arrays, cached
from ns_splat.files.captures import find_points
from ns_splat.progress import track
from ns_splat.scene.camera import Camera
from ns_splat.scene.gaussians import PARAMETERS, Gaussians
from ns_splat.scene.photo import Photo, Points
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.course import Course, Stage
from ns_splat.training.recipe import Recipe
from ns_splat.training.seeding import seed_gaussians
from ns_splat.training.targets import Targets
from ns_splat.vision.loading import fingerprint
from ns_splat.vision.sam import Sam

_SCENE = Recipe(bands_from=(), shrinks=((0.3, 2.0),))
_CLOSE_UP = Recipe(bands_from=(), shrinks=((0.3, 2.0),), position_rate=3e-4, virtual_views=False)
_SEEDING_PHOTOS = 20


class NoSubject(InputError):
    """The photos show a scene, but circle nothing that can be cut out of it."""

    def __init__(self, cause: str) -> None:
        super().__init__(
            f"--cut-out finds no subject: {cause}. Walk around one object that stands free, and keep all of it in the "
            "middle of most pictures. Or train without --cut-out, and crop the result with `ns-splat clean --crop`"
        )


@dataclass(frozen=True, eq=False)
class Subject:
    """A draft of the subject with what is behind it, and labels that draw the subject's silhouette in any view."""

    draft: Gaussians[Tensor]
    labels: Float[Tensor, " n"]
    agreement: float
    """The median IoU of SAM's masks with those silhouettes."""

    @property
    def gaussians(self) -> Gaussians[Tensor]:
        return self.draft[self.labels > 0.5]


def find_subject(photos: Sequence[Photo], points: Points | None, sam: Sam, options: CutOutOptions) -> Subject:
    """Raises `NoSubject`. Each of the two drafts is cached, and so are the labels."""
    focus = circled_point([photo.camera for photo in photos], options)
    photos = evenly_spaced(photos, options.photos)
    cameras = [photo.camera for photo in photos]
    device = sam.device

    def draft_scene() -> Gaussians[Tensor]:
        whole = [(slice(0, camera.height), slice(0, camera.width)) for camera in cameras]
        small = [cropped(photo, window, options.scene.pixels) for photo, window in zip(photos, whole, strict=True)]
        seeding = evenly_spaced(small, _SEEDING_PHOTOS)
        seeds = seed_gaussians(points or find_points(small), seeding, options.scene.gaussians // 2, options.seed)
        return _trained(seeds.to(device), small, _SCENE, options.scene, options.seed, "Drafting the scene")

    scene = _cached_draft([photos, points, options.scene, options.seed], draft_scene, device)
    guess = search(scene, cameras, focus, options.search)
    if guess is None:
        raise NoSubject("nothing stands free of its surroundings where the photos are aimed, and fits in them")
    rough = scene[guess.chosen(scene) & guess.near(scene, options.outline.reach)]
    windows = [window_of(rough, camera, options.margin) for camera in cameras]
    framing = [(photo, window) for photo, window in zip(photos, windows, strict=True) if window]
    crops = [cropped(photo, window, options.close_up.pixels) for photo, window in framing]

    def draft_close_up() -> Gaussians[Tensor]:
        return _trained(scene, crops, _CLOSE_UP, options.close_up, options.seed, "Drafting the subject")

    draft = _cached_draft([crops, scene, options.close_up, options.seed], draft_close_up, device)
    views = spread_views(focus, [photo.camera for photo, _ in framing], options.outline.views)
    outlined = [crops[index] for index in views]

    def label() -> Arrays:
        labels, agreement = outline(draft, guess, outlined, sam, options.outline)
        return {"labels": labels.numpy(force=True), "agreement": np.array(agreement)}

    found = cached("cut-out-labels", [draft, guess, outlined, fingerprint(sam.name)], label, options.outline)
    subject = Subject(draft, torch.from_numpy(found["labels"]).to(device), float(found["agreement"]))
    if subject.agreement < options.outline.min_agreement:
        raise NoSubject(f"its outlines in different photos do not agree (IoU {subject.agreement:.2f})")
    return subject


def circled_point(cameras: Sequence[Camera], options: CutOutOptions) -> NDArray[np.float64]:
    """The focus of cameras that circle one. Raises `NoSubject` for others."""
    focus = focus_of(cameras)
    framing = np.mean([camera.sees(focus[None]) for camera in cameras])
    if framing < options.min_framing:
        raise NoSubject(f"the photos look in many directions, and only {framing:.0%} show the point where most meet")
    directions = directions_to(focus, evenly_spaced(cameras, options.photos))
    degrees = np.degrees(np.arccos((directions @ directions.T).min().clip(-1, 1)))
    if degrees < options.min_degrees:
        raise NoSubject(f"the photos are all from one side, within {degrees:.0f} degrees")
    return focus


def _trained(
    first: Gaussians[Tensor], photos: Sequence[Photo], recipe: Recipe, size: DraftOptions, seed: int, doing: str
) -> Gaussians[Tensor]:
    with ranks.alone():
        targets = Targets(photos, first.means.device, seed)
        course = Course(first, targets, [Stage("draft", recipe)], size.steps, size.gaussians)
        for _ in track(range(size.steps), doing):
            course.advance()
    return course.gaussians


def _cached_draft(
    inputs: list[object], train: Callable[[], Gaussians[Tensor]], device: torch.device
) -> Gaussians[Tensor]:
    def arrays() -> Arrays:
        draft = train().numpy()
        return {**draft.parameters(), "origin": draft.origin}

    stored = cached("cut-out-draft", inputs, arrays)
    means, log_scales, wxyz, logit_opacities, sh = (stored[name] for name in PARAMETERS)
    return Gaussians(means, log_scales, wxyz, logit_opacities, sh, stored["origin"]).to(device)
