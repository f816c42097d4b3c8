"""What a placed part's own views say of its Gaussians, and its renders with that in every pixel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_graphreg.fusion.union import Placed
from ns_graphreg.thresholds import FusionOptions
from ns_splat.scene.camera import Camera
from ns_splat.scene.extent import sample
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.rendering import lift, parameters_of, render_values, view_of
from ns_splat.scene.similarity import Vectors
from ns_splat.scene.subsample import subsampled
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.priors import INVISIBLE
from ns_splat.training.warping import exposed_like
from shared_cuda import nearest
from shared_cuda.blending import blend, lift_footprints
from shared_cuda.projection import DEPTH, project

_NEIGHBOURS = 8  # Gaussians that pool their votes
_WINDOW = 5  # pixels


@dataclass(frozen=True, eq=False)
class Layers:
    """A part's render. Each layer is a mean over the Gaussians in the pixel."""

    rgb: Float[Tensor, "3 h w"]
    log_depth: Float[Tensor, "h w"]
    log_size: Float[Tensor, "h w"]
    reliable: Bool[Tensor, "h w"]
    """Where it is opaque, and several of the part's own views have resolved the surface from about this side."""
    alpha: Float[Tensor, "h w"]
    footprints: Float[Tensor, "n 8"]

    @property
    def solid(self) -> Bool[Tensor, "h w"]:
        return self.alpha > 0.9

    def difference(self, other: Layers) -> Float[Tensor, "h w"]:
        """The largest difference of a colour channel around each pixel, once the two have one exposure."""
        differences = exposed_like(other.rgb, self.rgb, self.solid & other.solid) - self.rgb
        return smoothed(differences).abs().amax(dim=0)

    def lift(self, *layers: Tensor) -> Float[Tensor, "layers n"]:
        """For each layer, each Gaussian's sum of it over the pixels, by blend weight."""
        return lift_footprints(self.footprints, torch.stack(layers, dim=2).float()).T

    def lift_beside(self, other: Layers, *layers: Tensor) -> Float[Tensor, "layers n"]:
        """As `lift`, with the other part's Gaussians in the picture too."""
        footprints = torch.cat([self.footprints, other.footprints])
        return lift_footprints(footprints, torch.stack(layers, dim=2).float())[: len(self.footprints)].T

    def outdone_by(self, others: Sequence[Layers], options: FusionOptions) -> Bool[Tensor, "h w"]:
        """The regions where another part is sharper, or has a thing that this one lacks."""
        outdone = torch.zeros_like(self.solid)
        for other in others:
            finer = self.log_size - other.log_size
            behind = other.log_depth - self.log_depth
            sharper = (behind < options.same_depth) & (finer > options.far_finer / 2)
            fuller = (behind < -options.same_depth) & (finer > -options.far_finer / 2)
            outdone |= (other.alpha > 0.5) & (sharper | fuller | (finer > 2 * options.far_finer))
        # Pixel by pixel, the sizes of two equally good parts differ too.
        return F.avg_pool2d(outdone[None].float(), 11, 1, 5, count_include_pad=False)[0] > 0.4


@dataclass(eq=False)
class Evidence:
    """A bounded subsample of a part. Choices are made on it, and then spread to all of the part's Gaussians."""

    part: Placed
    gaussians: Gaussians[Tensor]
    log_sizes: Float[Tensor, " n"]
    """Of the Gaussians as they were before subsampling."""
    cameras: list[Camera]
    """Some of the part's views, small."""
    weights: Float[Tensor, " n"]
    """Blend weight in those views, as a share of a picture."""
    sides: Float[Tensor, "n 3"]
    """The mean direction towards the views that show a Gaussian, or zero if too few do."""
    neighbours: Tensor
    """The rows (n, k) of each Gaussian's nearest ones, itself included."""
    dropped: Bool[Tensor, " n"]
    """The Gaussians that the merge leaves out."""
    refuted: Bool[Tensor, " n"]
    """Those of them that go even if they leave a hole: they veil another part's photos, or lie on its surface."""
    overruled: Bool[Tensor, " n"]
    """Those whose pixels in the part's own views the merge must not learn."""
    prevailing: Bool[Tensor, " n"]
    """Those of a thing that another part's views lack or show otherwise, and that stays."""

    @staticmethod
    def of(part: Placed, options: FusionOptions) -> Evidence:
        gaussians = subsampled(part.gaussians)
        log_sizes = part.gaussians.log_scales.topk(2, dim=1).values.mean(dim=1)
        log_sizes = subsampled(replace(part.gaussians, sh=log_sizes[:, None, None].expand(-1, 3, 1))).sh[:, 0, 0]
        cameras = [camera.within(options.pixels) for camera in evenly_spaced(part.cameras, options.views)]
        neighbours = nearest(gaussians.means, gaussians.means, min(_NEIGHBOURS, len(gaussians)))[1]
        weights = torch.zeros_like(log_sizes)
        squares = torch.zeros_like(log_sizes)
        sides = torch.zeros_like(gaussians.means)
        for camera in cameras:
            pixels = camera.width * camera.height
            shown = lift(gaussians, camera, weights.new_full((camera.height, camera.width, 1), 1 / pixels))[:, 0]
            weights += shown
            squares += shown.square()
            sides += shown[:, None] * F.normalize(_towards(camera, gaussians), dim=1)
        view_counts = weights.square() / squares.clamp_min(1e-30)  # It is n for equal weights in n views.
        sides = F.normalize(sides, dim=1, eps=1e-30) * (view_counts > options.min_views)[:, None]
        unset = (torch.zeros_like(weights, dtype=torch.bool) for _ in range(4))
        return Evidence(part, gaussians, log_sizes, cameras, weights, sides, neighbours, *unset)

    @cached_property
    def probes(self) -> Vectors:
        """The world positions of a few of its Gaussians."""
        return sample(self.gaussians.means, 2000).numpy(force=True) + self.gaussians.origin

    def render(self, camera: Camera, options: FusionOptions, whole: bool = False) -> Layers:
        """Its layers, without the Gaussians that are dropped unless it is to be `whole`."""
        gaussians = self.gaussians
        if not whole:
            gaussians = replace(
                gaussians, logit_opacities=gaussians.logit_opacities.masked_fill(self.dropped, INVISIBLE)
            )
        footprints, colours = project(parameters_of(gaussians), view_of(gaussians, camera))
        assert colours is not None
        towards = _towards(camera, gaussians)
        distances = towards.norm(dim=1)
        reliable = torch.einsum("nc,nc->n", towards, self.sides) > options.same_side * distances
        reliable &= self.log_sizes.exp() < options.blur * distances
        columns = torch.stack([footprints[:, DEPTH].clamp_min(1e-30).log(), self.log_sizes, reliable.float()], dim=1)
        image, alpha = blend(footprints, torch.cat([colours, columns], dim=1), camera.width, camera.height)
        layers = image.permute(2, 0, 1) / alpha.clamp_min(1e-6)
        return Layers(layers[:3].clamp(0, 1), layers[3], layers[4], image[..., 5] > 0.6, alpha, footprints)

    def share_of(self, marked: Bool[Tensor, " n"], camera: Camera) -> Float[Tensor, "h w"]:
        """How much of each pixel the marked Gaussians make up."""
        return render_values(self.gaussians, camera, marked.float())

    def drop(self, marked: Bool[Tensor, " n"], viewer: Evidence) -> None:
        """Leaves out the marked Gaussians, which stand in the way of the viewer's cameras."""
        self.dropped |= marked
        if viewer.part.photos:
            self.refuted |= marked

    def kept(self) -> Gaussians[Tensor]:
        """Those of all the part's Gaussians whose nearest in the subsample is not dropped."""
        whole = self.part.gaussians
        if self.gaussians is whole:
            return whole[~self.dropped]
        return whole[~self.dropped[nearest(self.gaussians.means, whole.means, 1)[1][:, 0]]]

    def cameras_on(self, other: Evidence, count: int) -> list[Camera]:
        """Up to `count` of its cameras that have some of the other part in view."""
        return evenly_spaced([camera for camera in self.cameras if camera.sees(other.probes).any()], count)

    def majority(self, votes: Float[Tensor, " n"], total: Float[Tensor, " n"], share: float) -> Bool[Tensor, " n"]:
        """The Gaussians that have, together with their neighbours, more than that share of the total in votes."""
        return votes[self.neighbours].sum(dim=1) > share * total[self.neighbours].sum(dim=1)


def smoothed(layers: Float[Tensor, "c h w"]) -> Float[Tensor, "c h w"]:
    """The mean over a small window around each pixel."""
    return F.avg_pool2d(layers, _WINDOW, 1, _WINDOW // 2, count_include_pad=False)


def _towards(camera: Camera, gaussians: Gaussians[Tensor]) -> Float[Tensor, "n 3"]:
    return gaussians.means.new_tensor(camera.centre - gaussians.origin) - gaussians.means
