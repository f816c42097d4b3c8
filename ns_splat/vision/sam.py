"""Segment Anything: SAM 2 or SAM by name or folder, or an original `.pth` checkpoint."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.vision.decoding import Decoder
from ns_splat.vision.loading import loading, prepared, pretrained

SAM = "facebook/sam2.1-hiera-tiny"

Prompted = Callable[[Float[Tensor, "p 2|4"]], tuple[Float[Tensor, "p 3 s s"], Float[Tensor, "p 3"]]]
"""From points (x, y) or boxes (left, top, right, bottom), as shares of the picture's sides, to three masks each:
logits on a square grid that covers exactly the picture, and the model's estimate of their IoU with the object."""

_CPU_SIDE = 512  # SAM 2 was trained at twice this, and is over four times faster here with little loss.
_VARIANTS = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}


@dataclass
class Sam:
    """The model is loaded at first use."""

    device: torch.device
    name: str = SAM
    flag: str = "--sam"

    @property
    def _original(self) -> bool:
        return self.name.lower().endswith((".pth", ".pt"))

    @cached_property
    def model(self) -> Any:
        if self._original:
            return _load_original(self.name).to(self.device)
        with loading(self.name, self.flag) as transformers:
            kind = transformers.AutoConfig.from_pretrained(self.name).model_type
            if kind not in ("sam", "sam2", "sam2_video"):
                raise InputError(f"{self.flag} {self.name}: it is not a SAM or SAM 2 model")
            if kind == "sam":
                return pretrained(transformers.SamModel, self.name).to(self.device)
            config = transformers.Sam2Config.from_pretrained(self.name)
            if self.device.type == "cpu":
                config.prompt_encoder_config.image_size = _CPU_SIDE
                config.vision_config.backbone_feature_sizes = [[_CPU_SIDE // stride] * 2 for stride in (4, 8, 16)]
            return pretrained(transformers.Sam2Model, self.name, config=config).to(self.device)

    @torch.no_grad()
    def look(self, picture: Float[Tensor, "h w 3"]) -> Prompted:
        """Encodes the picture, which is the slow part."""
        model, original = self.model, self._original
        side = model.image_encoder.img_size if original else model.config.prompt_encoder_config.image_size
        pixels = prepared(picture.to(self.device), side, side)
        decode: Prompted
        if original:
            decode = partial(_decode_original, model, model.image_encoder(pixels))
        elif model.config.model_type == "sam":
            decode = partial(_decode_first, model, model.get_image_embeddings(pixels))
        else:
            decode = Decoder(model, model.get_image_embeddings(pixels))
        return torch.no_grad()(lambda prompts: decode(side * prompts.to(self.device)))


def _decode_first(model: Any, encoded: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
    given = {"input_boxes": prompts[None]} if prompts.shape[1] == 4 else {"input_points": prompts[None, :, None]}
    found = model(image_embeddings=encoded, **given)
    return found.pred_masks[0], found.iou_scores[0]


def _decode_original(model: Any, encoded: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
    given = (None, prompts) if prompts.shape[1] == 4 else ((prompts[:, None], prompts.new_ones(len(prompts), 1)), None)
    sparse, dense = model.prompt_encoder(*given, None)
    return model.mask_decoder(encoded, model.prompt_encoder.get_dense_pe(), sparse, dense, True)


def _load_original(path: str) -> Any:
    import pickle

    from segment_anything import sam_model_registry

    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        model = sam_model_registry[_VARIANTS[weights["image_encoder.pos_embed"].shape[-1]]]()
        model.load_state_dict(weights)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file") from None
    except (OSError, RuntimeError, EOFError, LookupError, TypeError, pickle.UnpicklingError):
        raise InputError(f"{path}: not a checkpoint of SAM's ViT-B, ViT-L or ViT-H; give SAM 2 by name") from None
    return model.eval()
