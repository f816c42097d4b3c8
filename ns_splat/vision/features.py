"""DINOv2's features of every patch of a picture."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.vision.loading import loading, prepared, pretrained

DINO = "facebook/dinov2-small"
_REGION_PATCHES = 450


@dataclass
class Dino:
    """A DINOv2 model, which is loaded at first use."""

    device: torch.device
    name: str = DINO
    flag: str = "--feature-model"
    """What a message about the model tells users to set."""

    @cached_property
    def model(self) -> Any:
        with loading(self.name, self.flag) as transformers:
            if not transformers.AutoConfig.from_pretrained(self.name).model_type.startswith("dinov2"):
                raise InputError(f"{self.flag} {self.name}: it is not a DINOv2 model")
            return pretrained(transformers.AutoModel, self.name).to(self.device)

    @torch.no_grad()
    def patches(self, picture: Float[Tensor, "h w 3"], count: int = 900) -> Float[Tensor, "rows columns c"]:
        """Unit features of about `count` patches, whose grid covers exactly the picture."""
        aspect = picture.shape[1] / picture.shape[0]
        side = self.model.config.patch_size
        rows, columns = (max(1, round(math.sqrt(count * ratio))) for ratio in (1 / aspect, aspect))
        tokens = self.model(prepared(picture.to(self.device), rows * side, columns * side)).last_hidden_state[0]
        return F.normalize(tokens[-rows * columns :], dim=1).reshape(rows, columns, -1)

    def regions(self, picture: Float[Tensor, "h w 3"], masks: Bool[Tensor, "m h w"]) -> Float[Tensor, "m c"]:
        """A unit embedding per mask."""
        return pooled(self.patches(picture, _REGION_PATCHES), masks)


def pooled(patches: Float[Tensor, "rows columns c"], masks: Bool[Tensor, "m h w"]) -> Float[Tensor, "m c"]:
    """The patches' mean over each mask, as a unit vector."""
    shares = F.adaptive_avg_pool2d(masks[:, None].float(), (patches.shape[0], patches.shape[1]))
    return F.normalize(shares.flatten(1) @ patches.flatten(0, 1), dim=1)
