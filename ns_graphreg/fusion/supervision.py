"""What a merge is trained on: each part's photos, or else its own renders, where no other part knows better."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Bool
from torch import Tensor

from ns_graphreg.fusion.evidence import Evidence
from ns_graphreg.fusion.union import Placed
from ns_graphreg.thresholds import FusionOptions
from ns_splat.files.spilling import spilled
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.scene.stand_ins import rendered_photos, split

_RIVALS = 3  # The parts that a view is compared with, however many there are.


def views_of(
    placed: Sequence[Placed], labels: Sequence[str], evidence: Sequence[Evidence], options: FusionOptions
) -> tuple[list[Photo], list[Photo]]:
    """The views to train on and those held out, each named `label-name`. Without `evidence`, none is masked.

    Renders are held out only if no part has photos, so that no score, here or in a later run, mixes the two.
    """
    held_out: list[Photo] = []
    with_photos = any(part.photos for part in placed)

    def training() -> Iterator[Photo]:
        """Part by part, so that they need not all be in memory."""
        for index, (part, label) in enumerate(zip(placed, labels, strict=True)):
            views = part.photos or rendered_photos(part.gaussians, part.cameras)
            if evidence:
                views = [_masked(view, evidence[index], evidence, options) for view in views]
                views = [view for view in views if not view.wholly_masked]
            splits = (views, part.held_out) if with_photos else split(views)
            named = [[replace(one, name=f"{label}-{one.name.replace('/', '-')}") for one in some] for some in splits]
            held_out.extend(named[1])
            yield from named[0]

    return spilled(training()), held_out


@torch.no_grad()
def _masked(view: Photo, own: Evidence, parts: Sequence[Evidence], options: FusionOptions) -> Photo:
    """A part's view without the pixels that show another state of the place than the merge's, or a worse picture."""
    camera = view.camera.within(options.pixels)
    others = [other for other in parts if other is not own]
    in_view = [camera.sees(other.probes).sum() for other in others]
    others = [others[index] for index in np.argsort(in_view)[-_RIVALS:] if in_view[index]]
    marks = [(own, own.overruled), *((other, other.prevailing) for other in others)]
    ignored = torch.zeros(camera.height, camera.width, dtype=torch.bool, device=own.weights.device)
    for part, marked in marks:
        if marked.any():
            ignored |= part.share_of(marked, camera) > options.marked
    ignored = F.max_pool2d(ignored[None].float(), 5, 1, 2)[0] > 0
    if not own.part.photos:
        ignored |= _outdone(own, others, camera, options)
    if not ignored.any():
        return view
    mask = (F.interpolate(ignored[None, None].float(), view.rgb.shape[:2])[0, 0] == 0).numpy(force=True)
    return replace(view, mask=mask if view.mask is None else mask & view.mask)


def _outdone(part: Evidence, others: Sequence[Evidence], camera: Camera, options: FusionOptions) -> Bool[Tensor, "h w"]:
    """The pixels of a part's own render where another part is sharper or more complete."""
    own = part.render(camera, options, whole=True)
    drawn = [other.render(camera, options) for other in others]
    outdone = own.outdone_by(drawn, options)
    for other in drawn:
        outdone |= (other.alpha > 0.1) & ~own.solid
    return outdone
