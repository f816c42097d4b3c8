from functools import partial

import numpy as np
import pytest
import segment_anything
import torch
from segment_anything import modeling

from ns_splat.errors import InputError
from ns_splat.vision.decoding import Decoder
from ns_splat.vision.sam import Sam
from ns_splat.vision.segments import at_size, segments
from tests.vision import tiny

CPU = torch.device("cpu")


def overlaps(found, masks):
    return (found[:, None] & masks).sum(dim=(2, 3)) / (found[:, None] | masks).sum(dim=(2, 3))


@pytest.fixture(scope="module")
def sam(device):
    return Sam(device)


def test_points_and_boxes_give_the_object_that_they_are_on(sam, discs):
    picture, masks = discs
    ask = sam.look(picture)
    for prompts in ([[45, 40], [150, 80]], [[20, 15, 70, 65], [120, 50, 180, 110]]):
        logits, sure = ask(torch.tensor(prompts) / torch.tensor([200, 120]).repeat(len(prompts[0]) // 2))
        found = at_size(logits[[0, 1], sure.argmax(dim=1)], picture).cpu()
        assert overlaps(found, masks).diag().min() > 0.9


@pytest.mark.parametrize("kind", ["input_points", "input_boxes"])
def test_our_decoder_gives_the_logits_of_transformers(sam, kind):
    model, side = sam.model, sam.model.config.prompt_encoder_config.image_size
    shapes = [(32, 4), (64, 8), (256, 16)]
    embeddings = [0.3 * torch.randn(1, width, side // step, side // step).to(sam.device) for width, step in shapes]
    prompts = side * torch.rand(3, 2 if kind == "input_points" else 4).to(sam.device)
    stock = model(image_embeddings=embeddings, **{kind: prompts[None, :, None] if "points" in kind else prompts[None]})
    found = Decoder(model, embeddings)(prompts)
    torch.testing.assert_close(found, (stock.pred_masks[0], stock.iou_scores[0]), atol=2e-3, rtol=1e-3)


def test_automatic_masks_find_every_object_once(sam, discs):
    found = segments(sam, discs[0], prompts=8).cpu()
    assert (overlaps(found, discs[1]) > 0.9).sum(dim=0).tolist() == [1, 1]


def test_doubtful_masks_are_kept_only_when_asked_for(discs):
    class Unsure:
        def look(self, picture):
            logits = torch.where(discs[1][[0, 1, 1]], 9.0, -9.0)
            return lambda points: (logits.expand(8, -1, -1, -1), torch.tensor([0.4, 0.9, 0.9]).expand(8, -1))

    assert torch.equal(segments(Unsure(), discs[0], 8), discs[1][1:])
    assert torch.equal(segments(Unsure(), discs[0], 8, doubtful=True), discs[1].flip(0))


def test_the_first_sam_loads_from_a_folder(tmp_path, discs):
    ask = Sam(CPU, tiny.sam(tmp_path)).look(discs[0])
    for prompts in (torch.rand(2, 2), torch.rand(2, 4)):
        logits, sure = ask(prompts)
        assert logits.shape == (2, 3, 16, 16) and sure.shape == (2, 3) and not torch.equal(*logits)


def test_an_original_checkpoint_gives_the_masks_of_its_own_predictor(tmp_path, monkeypatch):
    def build():
        return modeling.Sam(
            modeling.ImageEncoderViT(64, embed_dim=768, depth=0, out_chans=32),
            modeling.PromptEncoder(32, (4, 4), (64, 64), 4),
            modeling.MaskDecoder(transformer_dim=32, transformer=modeling.TwoWayTransformer(1, 32, 2, 32)),
        )

    monkeypatch.setitem(segment_anything.sam_model_registry, "vit_b", build)
    model, pixels = build(), torch.randint(256, (64, 64, 3), dtype=torch.uint8)
    torch.save(model.state_dict(), tmp_path / "sam.pth")
    predictor, ask = segment_anything.SamPredictor(model), Sam(CPU, str(tmp_path / "sam.pth")).look(pixels / 255)
    predictor.set_image(pixels.numpy())
    point, box = np.array([[20.0, 40.0]]), np.array([8.0, 16.0, 40.0, 60.0])
    for prompt, predict in (
        (point, partial(predictor.predict, point, [1])),
        (box[None], partial(predictor.predict, box=box)),
    ):
        logits, sure = ask(torch.tensor(prompt).float() / 64)
        _, expected_sure, expected = predict()
        np.testing.assert_allclose(logits[0], expected, atol=1e-4)
        np.testing.assert_allclose(sure[0], expected_sure, atol=1e-4)


def test_a_checkpoint_that_is_none_is_named(tmp_path, discs):
    (tmp_path / "page.pth").write_text("<html>")
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    for name, cause in (("page", "not a checkpoint of SAM"), ("other", "not a checkpoint of SAM"), ("gone", "no such")):
        with pytest.raises(InputError, match=f"{name}.pth: {cause}"):
            Sam(CPU, str(tmp_path / f"{name}.pth")).look(discs[0])
