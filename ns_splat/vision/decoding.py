"""SAM 2's mask decoder on transformers' weights, in an order that does a fraction of the work for the same masks.

A prompt is eight or nine tokens, and the picture is hundreds of cells. The stock decoder projects every cell for every
prompt, ten times. Here each projection is folded into the tokens, so cells are only ever multiplied by those.
"""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

Tokens = Float[Tensor, "p t c"]
Cells = Float[Tensor, "#p n c"]

_IOU = 1  # Its place among the tokens.
_FIRST_MASK = 3  # The mask token before this one is for prompts that are not ambiguous.
_MASKS = 3


class Decoder:
    """The mask decoder for one picture. It holds what all prompts share."""

    def __init__(self, model: Any, embeddings: list[Tensor]) -> None:
        fine, middle, coarse = (embedding[0] for embedding in embeddings)
        self._encoder = model.prompt_encoder
        self._decoder = model.mask_decoder
        self._side = coarse.shape[-1]
        self._cells = (coarse.flatten(1).T + self._encoder.no_mask_embed.weight)[None].contiguous()
        self._places = model.get_image_wide_positional_embeddings()[0].flatten(1).T.contiguous()
        # Upscaling turns a cell into four. With those four as neighbouring rows, it is one product of matrices.
        first, second = self._decoder.upscale_conv1, self._decoder.upscale_conv2
        self._weights = [layer.weight.permute(0, 2, 3, 1).flatten(1) for layer in (first, second)]
        middle = middle.reshape(-1, self._side, 2, self._side, 2).permute(1, 3, 2, 4, 0) + first.bias
        fine = fine.reshape(-1, self._side, 2, 2, self._side, 2, 2).permute(1, 4, 2, 5, 3, 6, 0) + second.bias
        self._skips = middle.reshape(self._side**2, -1), fine.reshape(4 * self._side**2, -1)

    def __call__(self, prompts: Float[Tensor, "p 2|4"]) -> tuple[Float[Tensor, "p 3 s s"], Float[Tensor, "p 3"]]:
        """Three masks' logits and predicted IoUs for each point or box, given in the pixels that the encoder saw."""
        decoder = self._decoder
        points = prompts[None, :, None]
        given = (
            (None, None, prompts[None])
            if prompts.shape[1] == 4
            else (points, torch.ones_like(points[..., 0]).int(), None)
        )
        outputs = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        asked = torch.cat([outputs.expand(len(prompts), -1, -1), self._encoder(*given, None)[0][0]], dim=1)
        tokens, cells = self._attended(asked)
        kernels = [decoder.output_hypernetworks_mlps[1 + n](tokens[:, _FIRST_MASK + n]) for n in range(_MASKS)]
        logits = torch.stack([self._logits(*each) for each in zip(torch.stack(kernels, dim=1), cells, strict=True)])
        return logits, decoder.iou_prediction_head(tokens[:, _IOU])[:, 1:]

    def _attended(self, asked: Tokens) -> tuple[Tokens, Cells]:
        transformer = self._decoder.transformer
        tokens = asked
        cells = self._cells
        for layer in transformer.layers:
            keys = tokens if layer.skip_first_layer_pe else tokens + asked
            among = layer.self_attn(keys[None], keys[None], tokens[None])[0][0]
            tokens = layer.layer_norm1(among if layer.skip_first_layer_pe else tokens + among)
            placed = cells + self._places
            tokens = layer.layer_norm2(tokens + _read(layer.cross_attn_token_to_image, tokens + asked, placed, cells))
            tokens = layer.layer_norm3(tokens + layer.mlp(tokens))
            change = _written(layer.cross_attn_image_to_token, placed, tokens + asked, tokens)
            cells = layer.layer_norm4(change.add_(cells))
        last = _read(transformer.final_attn_token_to_image, tokens + asked, cells + self._places, cells)
        return transformer.layer_norm_final_attn(tokens + last), cells

    def _logits(self, kernels: Float[Tensor, "3 c"], cells: Float[Tensor, "n c"]) -> Float[Tensor, "3 s s"]:
        """The masks of one prompt. One at a time, the work stays in the processor's cache."""
        norm = self._decoder.upscale_layer_norm
        side = self._side
        middle = torch.addmm(self._skips[0], cells, self._weights[0]).view(4 * len(cells), -1)
        middle = F.gelu(F.layer_norm(middle, norm.normalized_shape, norm.weight, norm.bias, norm.eps))
        fine = F.gelu(torch.addmm(self._skips[1], middle, self._weights[1])).view(16 * len(cells), -1)
        logits = (kernels @ fine.T).view(-1, side, side, 2, 2, 2, 2)
        return logits.permute(0, 1, 3, 5, 2, 4, 6).reshape(-1, 4 * side, 4 * side)


def _heads(attention: Any, values: Tensor, dim: int) -> Tensor:
    return values.unflatten(dim, (attention.num_attention_heads, -1))


def _read(attention: Any, queries: Tokens, keys: Cells, values: Cells) -> Tokens:
    """The tokens' attention to the cells. The keys' bias adds the same to all of a token's scores, and so drops out."""
    asked = _heads(attention, attention.q_proj(queries) * attention.scaling, 2)
    folded = torch.einsum("pthd,hdc->pthc", asked, _heads(attention, attention.k_proj.weight, 0))
    gathered = ((folded.flatten(1, 2) @ keys.mT).softmax(dim=2) @ values).view_as(folded)
    found = torch.einsum("pthc,hdc->pthd", gathered, _heads(attention, attention.v_proj.weight, 0))
    return attention.o_proj(found.flatten(2) + attention.v_proj.bias)


def _written(attention: Any, queries: Cells, keys: Tokens, values: Tokens) -> Cells:
    """The cells' attention to the tokens. Each head's shares add up to 1, so the heads can carry the last bias."""
    offered = _heads(attention, attention.k_proj(keys) * attention.scaling, 2)
    folded = torch.einsum("pthd,hdc->pthc", offered, _heads(attention, attention.q_proj.weight, 0))
    biases = (offered * _heads(attention, attention.q_proj.bias, 0)).sum(dim=3, keepdim=True)
    shares = (folded.flatten(1, 2) @ queries.mT).unflatten(1, folded.shape[1:3]).add_(biases).softmax(dim=1)
    given = _heads(attention, attention.v_proj(values), 2)
    given = torch.einsum("pthd,chd->pthc", given, _heads(attention, attention.o_proj.weight, 1))
    return shares.flatten(1, 2).mT @ (given + attention.o_proj.bias / attention.num_attention_heads).flatten(1, 2)
