"""Boxes around the objects that a prompt names."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.vision.loading import loading, pretrained, processed

GROUNDING_DINO = "IDEA-Research/grounding-dino-tiny"

_CPU_SIZE = {"shortest_edge": 400, "longest_edge": 666}  # Half of the models' own, for a quarter of the time.
_MIN_SCORE = 0.3
_DUPLICATE_IOU = 0.7
_COCO_CLASSES = 91
_NEVER_LABELLED = (
    0,
    12,
    26,
    29,
    30,
    45,
    66,
    68,
    69,
    71,
    83,
)  # COCO names these classes, such as "window", in no photo.


def phrases_of(prompt: str) -> list[str]:
    """The distinct names in a prompt such as "chair. bottle"."""
    phrases = [" ".join(part.lower().split()) for part in prompt.replace(",", ".").split(".")]
    if not any(phrases):
        raise InputError(f'--prompt {prompt!r}: it names nothing; give names such as "chair. bottle"')
    return list(dict.fromkeys(filter(None, phrases)))


@dataclass
class Detector:
    """Grounding DINO, which reads any words, or DETR, which knows a list of them. It is loaded at first use."""

    device: torch.device
    name: str = GROUNDING_DINO
    flag: str = "--detector"

    def check(self, phrases: list[str]) -> None:
        """Refuses a model that is no detector, or that does not know one of the phrases. It loads no weights."""
        if self._config.model_type != "detr":
            return
        known = self._classes()
        if unknown := [phrase for phrase in phrases if phrase not in known]:
            words = ", ".join(sorted(known))
            raise InputError(f"--prompt: {self.name} does not know {', '.join(map(repr, unknown))}; it knows {words}")

    @torch.no_grad()
    def boxes(
        self, picture: Float[Tensor, "h w 3"], phrases: list[str]
    ) -> tuple[Float[Tensor, "b 4"], Int[Tensor, " b"]]:
        """Left, top, right and bottom as shares of the picture's sides, surest first, and the phrase of each."""
        from torchvision.ops import box_convert, nms

        self.check(phrases)
        detect = self._by_class if self._config.model_type == "detr" else self._by_text
        centred, scores, labels = detect(picture.to(self.device), phrases)
        corners = box_convert(centred, "cxcywh", "xyxy").clamp(0, 1)
        kept = nms(corners, scores, _DUPLICATE_IOU)
        kept = kept[scores[kept] > _MIN_SCORE]
        return corners[kept], labels[kept]

    def _by_text(self, picture: Float[Tensor, "h w 3"], phrases: list[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Grounding DINO's boxes, each with the score and the phrase of its best word."""
        model, processor = self._loaded
        tokenizer = processor.tokenizer
        text = tokenizer(" ".join(f"{phrase}." for phrase in phrases), return_tensors="pt").to(self.device)
        tokens = text["input_ids"][0]
        if len(tokens) > model.config.max_text_len:
            raise InputError(f"--prompt: it has {len(tokens)} tokens, and the limit is {model.config.max_text_len}")
        found = model(**self._pixels(processor.image_processor, picture), **text)
        stops = tokens == tokenizer.convert_tokens_to_ids(".")
        words = ~stops & ~torch.isin(tokens, tokens.new_tensor([tokenizer.cls_token_id, tokenizer.sep_token_id]))
        scores, best = found.logits[0, :, : len(tokens)][:, words].sigmoid().max(dim=1)
        return found.pred_boxes[0], scores, stops.cumsum(dim=0)[words][best]

    def _by_class(self, picture: Float[Tensor, "h w 3"], phrases: list[str]) -> tuple[Tensor, Tensor, Tensor]:
        """DETR's boxes, each with the probability and the number of its likeliest phrase."""
        model, processor = self._loaded
        found = model(**self._pixels(processor, picture))
        classes = self._classes()
        scores, labels = found.logits[0].softmax(dim=1)[:, [classes[phrase] for phrase in phrases]].max(dim=1)
        return found.pred_boxes[0], scores, labels

    def _pixels(self, processor: Any, picture: Float[Tensor, "h w 3"]) -> Any:
        return processed(processor, [picture], size=_CPU_SIZE if self.device.type == "cpu" else processor.size)

    def _classes(self) -> dict[str, int]:
        """The number of each class that DETR was trained on."""
        names = self._config.id2label
        untrained = _NEVER_LABELLED if len(names) == _COCO_CLASSES else ()
        return {name.lower(): number for number, name in names.items() if number not in untrained}

    @cached_property
    def _config(self) -> Any:
        with loading(self.name, self.flag) as transformers:
            config = transformers.AutoConfig.from_pretrained(self.name)
        if not config.model_type.endswith("grounding-dino") and config.model_type != "detr":
            raise InputError(f"{self.flag} {self.name}: it is not a Grounding DINO or DETR model")
        return config

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        with loading(self.name, self.flag) as transformers:
            if self._config.model_type == "detr":
                model = _load_detr(transformers, self.name)
            else:
                model = pretrained(transformers.AutoModelForZeroShotObjectDetection, self.name)
            return model.to(self.device), transformers.AutoProcessor.from_pretrained(self.name)


def _load_detr(transformers: Any, name: str) -> Any:
    """DETR, on transformers' own ResNet-50 where it asks for timm's: the timm that nerfstudio pins is too old."""
    config = transformers.AutoConfig.from_pretrained(name)
    if getattr(config.backbone_config, "backbone", None) != "resnet50" or config.dilation:
        return pretrained(transformers.DetrForObjectDetection, name)
    config.backbone_config = transformers.ResNetConfig(out_features=["stage4"])
    renamed = {
        r"model\.conv1": "model.embedder.embedder.convolution",
        r"model\.bn1": "model.embedder.embedder.normalization",
    }
    parts = {r"downsample\.0": "shortcut.convolution", r"downsample\.1": "shortcut.normalization"}
    for layer in range(3):
        parts[f"conv{layer + 1}"] = f"layer.{layer}.convolution"
        parts[f"bn{layer + 1}"] = f"layer.{layer}.normalization"
    for stage, (old, new) in itertools.product(range(4), parts.items()):
        renamed[rf"layer{stage + 1}\.(\d+)\.{old}"] = rf"encoder.stages.{stage}.layers.\1.{new}"
    return pretrained(transformers.DetrForObjectDetection, name, config=config, key_mapping=renamed)
