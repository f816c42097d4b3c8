"""CLIP's embedding of each masked object."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.vision.loading import loading, prepared, pretrained

CLIP = "openai/clip-vit-base-patch32"
_STATISTICS = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


@dataclass
class Clip:
    """The model is loaded at first use."""

    device: torch.device
    name: str = CLIP
    flag: str = "--feature-model"

    @cached_property
    def model(self) -> Any:
        with loading(self.name, self.flag) as transformers:
            return pretrained(transformers.CLIPModel, self.name).to(self.device)

    @torch.no_grad()
    def regions(self, picture: Float[Tensor, "h w 3"], masks: Bool[Tensor, "m h w"]) -> Float[Tensor, "m c"]:
        """A unit embedding of each mask's bounding box, with all else in it grey. No mask may be empty."""
        from torchvision.ops import masks_to_boxes

        side, crops = self.model.config.vision_config.image_size, []
        for mask, (left, top, right, bottom) in zip(masks, masks_to_boxes(masks).int().tolist(), strict=True):
            alone = torch.where(mask[..., None], picture, 0.5)[top : bottom + 1, left : right + 1]
            crops.append(prepared(alone, side, side, _STATISTICS))
        summary = self.model.vision_model(pixel_values=torch.cat(crops)).pooler_output
        return F.normalize(self.model.visual_projection(summary), dim=1)
