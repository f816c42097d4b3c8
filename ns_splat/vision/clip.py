"""CLIP's embedding of each masked object."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.vision.loading import loading, pretrained, processed

CLIP = "openai/clip-vit-base-patch32"
_GREY = 0.5


@dataclass
class Clip:
    """CLIP's image encoder, which is loaded at first use."""

    device: torch.device
    name: str = CLIP
    flag: str = "--feature-model"

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading(self.name, self.flag) as transformers:
            model = pretrained(transformers.CLIPModel, self.name).to(self.device)
            return model, transformers.AutoImageProcessor.from_pretrained(self.name)

    @torch.no_grad()
    def regions(self, picture: Float[Tensor, "h w 3"], masks: Bool[Tensor, "m h w"]) -> Float[Tensor, "m c"]:
        """A unit embedding of each mask's bounding box, with all else in it grey. No mask may be empty."""
        from torchvision.ops import masks_to_boxes

        model, processor = self._loaded
        crops = []
        for mask, (left, top, right, bottom) in zip(masks, masks_to_boxes(masks).int().tolist(), strict=True):
            alone = torch.where(mask[..., None], picture, _GREY)[top : bottom + 1, left : right + 1]
            crops.append(_squared(alone))
        summary = model.vision_model(**processed(processor, crops)).pooler_output
        return F.normalize(model.visual_projection(summary), dim=1)


def _squared(crop: Float[Tensor, "h w 3"]) -> Float[Tensor, "side side 3"]:
    """The crop in the middle of a grey square. CLIP's processor would cut the ends off a long object."""
    tall, wide = (max(crop.shape[:2]) - side for side in crop.shape[:2])
    return F.pad(crop, (0, 0, wide // 2, wide - wide // 2, tall // 2, tall - tall // 2), value=_GREY)
