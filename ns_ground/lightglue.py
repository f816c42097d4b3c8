"""SuperPoint's keypoints, matched by LightGlue."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from ns_ground.matching import Matches
from ns_ground.reference import View
from ns_ground.sample import Sample
from ns_splat.vision.loading import loading, prepared, pretrained

_HEIGHT, _WIDTH = 480, 640
_AS_IT_IS = (0.0,), (1.0,)


@dataclass
class LightGlue:
    """A `Matcher`. The model is loaded at first use."""

    device: torch.device
    name: str

    @cached_property
    def model(self) -> Any:
        with loading(self.name, "--match-model") as transformers:
            return pretrained(transformers.LightGlueForKeypointMatching, self.name).to(self.device)

    @torch.no_grad()
    def __call__(self, sample: Sample, index: int, view: View) -> Matches:
        photos = sample.photos[index], view.photo
        greys = (torch.tensor(photo.rgb, device=self.device).float().mean(dim=2, keepdim=True) for photo in photos)
        pair = torch.cat([prepared(grey / 255, _HEIGHT, _WIDTH, _AS_IT_IS) for grey in greys])
        found = self.model(pixel_values=pair.expand(1, 2, 3, -1, -1))
        partners = found.matches[0, 0].long().numpy(force=True)
        matched = np.flatnonzero((partners >= 0) & found.mask[0, 0].bool().numpy(force=True))
        shares = found.keypoints[0].double().numpy(force=True) + 0.5 / np.array([_WIDTH, _HEIGHT])
        ours, theirs = (side * photo.rgb.shape[1::-1] for side, photo in zip(shares, photos, strict=True))
        return Matches(ours[matched], theirs[partners[matched]])
