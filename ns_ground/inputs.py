"""What the options name: the reference, the collections and their starts. They are checked before any training."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor

from ns_ground.collection import Collection, read_collections
from ns_ground.export import JOINED, SEPARATE, check_outside, files_of
from ns_ground.known_photos import UPDATED, read_sources
from ns_ground.options import GroundOptions
from ns_ground.shots import new_shots
from ns_ground.views import rendered_views
from ns_splat import sfm
from ns_splat.align.given import read_starts, read_transforms
from ns_splat.errors import InputError
from ns_splat.files.captures import Capture, checked, colmap_models, read_capture
from ns_splat.files.captures.layout import transforms_file
from ns_splat.files.inputs import check_not_read
from ns_splat.files.run_folder import stored_path
from ns_splat.files.runs import Source, load_splat
from ns_splat.files.splats import sog_index
from ns_splat.job.base import Job
from ns_splat.job.views import Views
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity

logger = logging.getLogger("ns_splat.ground")

RECONSTRUCTED = "reconstructed"


@dataclass(frozen=True, eq=False)
class Inputs:
    source: Path
    """The reference, as it was named."""
    capture: Path
    """The reference's photos, or the renders that stand in for them."""
    rendered: bool
    collections: list[Collection]
    starts: list[Similarity | None]
    left_out: Sequence[str] = ()
    """The reference's photos that are not used, as their poses are wrong."""
    sources: frozenset[str] = frozenset()
    """The digests of the photos that earlier updates have put into the reference."""

    def stored(self, run: Path) -> dict[str, Any]:
        """In plain values. What lies in the `run` folder is named relative to it, and so moves with it."""
        collections = [
            [
                each.name,
                stored_path(each.capture.path, run)[0],
                bool(each.capture.shots),
                str(each.given),
                each.is_reference,
                each.fault,
                each.left_out,
            ]
            for each in self.collections
        ]
        starts = [start and start.matrix.tolist() for start in self.starts]
        reference = [str(self.source), stored_path(self.capture, run)[0], self.rendered]
        return {
            "reference": reference,
            "collections": collections,
            "starts": starts,
            "left_out": list(self.left_out),
            "sources": sorted(self.sources),
        }

    @staticmethod
    def restored(stored: dict[str, Any], located: Callable[[str], Path], capture: Path | None) -> Inputs:
        """`located` gives the path for a stored name. `capture` is the reference's, if the caller knows it."""
        source, named, rendered = stored["reference"]
        collections = [
            Collection(
                name, read_capture(located(path)) if posed else Capture(Path(path), (), None), Path(given), *rest
            )
            for name, path, posed, given, *rest in stored["collections"]
        ]
        starts = [start and Similarity.from_matrix(start) for start in stored["starts"]]
        left_out = stored.get("left_out", ())
        sources = frozenset(stored.get("sources", ()))
        return Inputs(Path(source), capture or located(named), rendered, collections, starts, left_out, sources)


def read_inputs(job: Job, options: GroundOptions) -> tuple[Inputs, Gaussians[Tensor] | None]:
    """Sets the job's `views` to the reference's. Returns its Gaussians too, unless they have to be trained."""
    _check(options, job.folder)
    source = options.reference or options.data
    splat = None
    if options.reference and not _is_capture(options.reference):
        unused = ["strategy", "sh_degree", "rasterize_mode", "rim", *([] if options.update else ["budget"])]
        options.refuse_unused(f"{source} is a splat already", *unused)
        splat = load_splat(options.reference)
    collections = read_collections(options.collections, job.store.unused(RECONSTRUCTED), seed=options.seed)
    aliases = [[each.capture.path, each.given, Path(each.name)] for each in collections]
    starts = [None] * len(collections) if options.start is None else read_starts(options.start, aliases)
    if source is None:
        largest = max(collections, key=lambda each: len(each.capture.shots))
        source = largest.given if sfm.is_unposed(largest.given) else largest.capture.path
        if len(largest.capture.shots) < 2:
            raise InputError(f"{source}: {largest.fault or 'it has only one photo'}, so it cannot be the reference")
        logger.info(f"The largest collection, {source}, is trained as the reference.")

    gaussians = None if splat is None else splat.gaussians.to(job.device)
    if gaussians is None:
        job.views = job.open_capture(source)
    elif splat and splat.capture:
        job.views = _views_of_run(job, splat.capture, splat, options.update)
    elif renders := rendered_views(gaussians):
        job.views = job.keep_views(renders, [])
    else:
        raise InputError(f"{source}: no view shows anything of it, so it cannot be a reference")
    for capture in [job.views.capture, *(each.capture for each in collections)]:
        check_outside([job.folder / JOINED, job.folder / SEPARATE], files_of(capture))
        if options.output and capture.points_file:
            check_not_read(options.output, capture.points_file)
    given = job.given_capture if gaussians is None else job.views.capture  # Training may have refined its cameras.
    collections = [replace(each, is_reference=_same(each.capture, given)) for each in collections]
    views = job.views
    sources = read_sources(source, views.path) if options.update else frozenset()
    if options.update and not any(each.fault or new_shots(each, views.capture, sources) for each in collections):
        raise InputError(f"--update has nothing to add, as the reference, {source}, has all of these photos")
    left_out = views.capture.unused_names
    return Inputs(source, views.path, views.generated, collections, list(starts), left_out, sources), gaussians


def _views_of_run(job: Job, capture: Path, run: Source, update: bool) -> Views:
    """The photos of the reference's run. Its cameras are not refined, since its Gaussians were fitted to them.

    An update holds out what that run held out, and no photo that it was trained on.
    """
    left_out = checked(read_capture(capture)).unused_names if run.left_out is None else run.left_out
    if not update:
        return job.open_capture(capture, left_out=left_out)
    views = job.open_capture(capture, run.holdout or 0, run.held_out, left_out)
    job.foreign_split = run.foreign_split and bool(views.held_out_shots)
    return views


def _check(options: GroundOptions, run: Path) -> None:
    if not options.collections:
        raise InputError("no collection was given; name their folders with --collections")
    if options.reference and options.data:
        raise InputError("--data and --reference both name the reference; give one of them")
    if options.start is not None:
        read_transforms(options.start)
    elif options.search == "none":
        raise InputError("--search none leaves nothing to start from; give --start")
    if not options.update:
        options.refuse_unused("only --update trains on the collections", "holdout")
    if options.search != "lightglue":
        options.refuse_unused("only --search lightglue uses it", "match_model")
    replaced = [run / name for name in (JOINED, SEPARATE, RECONSTRUCTED, UPDATED, "views", "capture")]
    check_outside(replaced, [options.reference, options.data, *options.collections])


def _is_capture(path: Path) -> bool:
    if any((path / name).exists() for name in ("report.json", "config.yml")) or sog_index(path):
        return False
    return bool(transforms_file(path) or (path.is_dir() and colmap_models(path)) or sfm.is_unposed(path))


def _same(first: Capture, second: Capture) -> bool:
    """Whether they have the same photos at the same poses. Plain photos are in two copies."""
    ours, theirs = (
        [(shot.name, shot.path.stat().st_size, shot.camera.camera_from_world.matrix.tolist()) for shot in each.shots]
        for each in (first, second)
    )
    return ours == theirs
