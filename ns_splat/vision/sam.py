"""Segment Anything: SAM 2 or SAM by name or folder, or an original `.pth` checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.vision.decoding import Decoder
from ns_splat.vision.loading import loading, pretrained, processed

SAM = "facebook/sam2.1-hiera-tiny"

Prompted = Callable[[Float[Tensor, "p 2|4"]], tuple[Float[Tensor, "p 3 s s"], Float[Tensor, "p 3"]]]
"""From points (x, y) or boxes (left, top, right, bottom), as shares of the picture's sides, to three masks each:
logits on a square grid that covers exactly the picture, and the model's estimate of their IoU with the object."""

_CPU_SIDE = 512  # SAM 2 was trained at twice this, and is over four times faster here with little loss.
_VARIANTS = {768: "vit_b", 1024: "vit_l", 1280: "vit_h"}


@dataclass
class Sam:
    """A SAM or SAM 2 model, which is loaded at first use."""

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

    @cached_property
    def _processor(self) -> Any:
        with loading(self.name, self.flag) as transformers:
            return transformers.AutoImageProcessor.from_pretrained(self.name)

    @torch.no_grad()
    def look(self, picture: Float[Tensor, "h w 3"]) -> Prompted:
        """Encodes the picture, which is the slow part. SAM pads it to a square, and SAM 2 stretches it to one."""
        model = self.model
        picture = picture.to(self.device)
        if self._original:
            from segment_anything import SamPredictor

            predictor = SamPredictor(model)
            predictor.set_image((255 * picture).round().byte().numpy(force=True))
            decode = partial(_decode_original, model, predictor.features)
            return partial(_ask, decode, predictor.input_size, model.image_encoder.img_size, self.device)
        side = model.config.prompt_encoder_config.image_size
        if model.config.model_type == "sam":
            inputs = processed(self._processor, [picture])
            decode = partial(_decode_first, model, model.get_image_embeddings(inputs.pixel_values))
            return partial(_ask, decode, inputs.reshaped_input_sizes[0].tolist(), side, self.device)
        inputs = processed(self._processor, [picture], size={"height": side, "width": side})
        decoder = Decoder(model, model.get_image_embeddings(inputs.pixel_values))
        return partial(_ask, decoder, (side, side), side, self.device)


@torch.no_grad()
def _ask(
    decode: Prompted, size: Sequence[int], side: int, device: torch.device, prompts: Tensor
) -> tuple[Tensor, Tensor]:
    """Decodes prompts for a picture that fills the top left `size` of the encoder's square of `side` pixels."""
    height, width = size
    pixels = prompts * prompts.new_tensor([width, height] * (prompts.shape[1] // 2))
    logits, scores = decode(pixels.to(device))
    if height != width:
        crop = logits.new_tensor([[width, 0, width - side], [0, height, height - side]]) / side
        grid = F.affine_grid(crop.expand(len(logits), 2, 3), list(logits.shape), align_corners=False)
        logits = F.grid_sample(logits, grid, padding_mode="border", align_corners=False)
    return logits, scores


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
