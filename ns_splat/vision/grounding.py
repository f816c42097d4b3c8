"""Grounding DINO's boxes around what a text names."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.vision.loading import loading, prepared, pretrained

GROUNDING_DINO = "IDEA-Research/grounding-dino-tiny"

_CPU_SIDE, _SIDE = 480, 800  # The square root of a picture's area, as the model sees it.
_CONFIDENT, _SAME = 0.3, 0.7


def phrases_of(prompt: str) -> list[str]:
    """The distinct names in a prompt such as "chair. bottle"."""
    phrases = [" ".join(part.lower().split()) for part in prompt.replace(",", ".").split(".")]
    if not any(phrases):
        raise InputError(f'--prompt {prompt!r}: it names nothing; give names such as "chair. bottle"')
    return list(dict.fromkeys(filter(None, phrases)))


@dataclass
class Detector:
    """The model is loaded at first use."""

    device: torch.device
    name: str = GROUNDING_DINO
    flag: str = "--detector"

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading(self.name, self.flag) as transformers:
            if not transformers.AutoConfig.from_pretrained(self.name).model_type.endswith("grounding-dino"):
                raise InputError(f"{self.flag} {self.name}: it is not a Grounding DINO model")
            model = pretrained(transformers.AutoModelForZeroShotObjectDetection, self.name)
            return model.to(self.device), transformers.AutoTokenizer.from_pretrained(self.name)

    @torch.no_grad()
    def boxes(
        self, picture: Float[Tensor, "h w 3"], phrases: list[str]
    ) -> tuple[Float[Tensor, "b 4"], Int[Tensor, " b"]]:
        """Left, top, right and bottom as shares of the picture's sides, surest first, and the phrase of each."""
        from torchvision.ops import box_convert, nms

        model, tokenizer = self._loaded
        text = tokenizer(" ".join(f"{phrase}." for phrase in phrases), return_tensors="pt").to(self.device)
        tokens = text["input_ids"][0]
        if len(tokens) > model.config.max_text_len:
            raise InputError(f"--prompt: it has {len(tokens)} tokens, and the limit is {model.config.max_text_len}")
        height, width = picture.shape[:2]
        zoom = (_CPU_SIDE if self.device.type == "cpu" else _SIDE) / (height * width) ** 0.5
        found = model(pixel_values=prepared(picture.to(self.device), round(zoom * height), round(zoom * width)), **text)
        stops = tokens == tokenizer.convert_tokens_to_ids(".")
        words = ~stops & ~torch.isin(tokens, tokens.new_tensor([tokenizer.cls_token_id, tokenizer.sep_token_id]))
        scores, best = found.logits[0, :, : len(tokens)][:, words].sigmoid().max(dim=1)
        corners = box_convert(found.pred_boxes[0], "cxcywh", "xyxy").clamp(0, 1)
        kept = nms(corners, scores, _SAME)
        kept = kept[scores[kept] > _CONFIDENT]
        return corners[kept], stops.cumsum(dim=0)[words][best[kept]]
