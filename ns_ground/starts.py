"""Rough places for a collection, found without any help."""

from __future__ import annotations

from ns_ground import matching, solvers
from ns_ground.descent import rendered_view
from ns_ground.lightglue import LightGlue
from ns_ground.options import Options
from ns_ground.reference import Reference, View
from ns_ground.sample import Sample
from ns_ground.sightings import Sightings
from ns_splat.scene.similarity import Similarity

_PROPOSED, _NEARBY = 8, 3


def find_starts(reference: Reference, sample: Sample, options: Options) -> dict[str, list[Similarity]]:
    """By the kind of search, each list best first. SIFT is exact where it works; DINOv2 bridges any change of look."""
    kinds = {"auto": ["gdls", "patches"], "none": []}.get(options.search, [options.search])
    alike = [matching.retrieved(reference, grid) for grid in sample.patches if kinds]
    return {kind: _search(kind, reference, sample, alike, options)[:_PROPOSED] for kind in kinds}


def starts_near(reference: Reference, sample: Sample, rough: Similarity, seed: int) -> list[Similarity]:
    """From matches with the features that a rough place shows. Descent alone can settle on the next window."""
    views = [rendered_view(reference, sample, index, rough) for index in range(len(sample.photos))]
    groups = [matching.lifted(sample, index, view, matching.by_patches) for index, view in enumerate(views)]
    return solvers.generalised(sample.cameras, groups, seed)[:_NEARBY]


def _search(
    kind: str, reference: Reference, sample: Sample, alike: list[list[View]], options: Options
) -> list[Similarity]:
    matcher: matching.Matcher = matching.by_patches if kind == "patches" else matching.by_sift
    if kind == "lightglue":
        matcher = LightGlue(reference.dino.device, options.match_model)
    groups = matching.sightings(sample, alike, matcher)
    if kind != "colmap":
        return solvers.generalised(sample.cameras, groups, options.seed)
    found = Sightings.joined(groups)
    poses = [
        solvers.register(camera, found[found.photos == at], options.seed) for at, camera in enumerate(sample.cameras)
    ]
    start = solvers.aligned(sample.cameras, poses)
    return [] if start is None else [start]
