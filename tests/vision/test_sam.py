from functools import partial

import numpy as np
import pytest
import segment_anything
import torch
import torch.nn.functional as F
import transformers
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


def assert_alike(logits, expected):
    """Logits on our grid, against another's at the picture's size. The two are resampled differently."""
    found = F.interpolate(logits[None], expected.shape[1:], mode="bilinear")[0]
    assert torch.corrcoef(torch.stack([found.flatten(), expected.flatten()]))[0, 1] > 0.9


@pytest.mark.parametrize("kind", ["input_points", "input_boxes"])
def test_the_first_sam_gives_the_masks_of_its_own_processor_on_a_wide_picture(tmp_path, discs, kind):
    sam = Sam(CPU, tiny.sam(tmp_path))
    processor = transformers.SamProcessor.from_pretrained(tmp_path)
    pixels = (255 * discs[0]).round().byte()
    prompt = [45.0, 40.0] if kind == "input_points" else [20.0, 15.0, 70.0, 65.0]
    inputs = processor(pixels.numpy(), **{kind: [[prompt]]}, return_tensors="pt")
    stock = sam.model(inputs.pixel_values, **{kind: inputs[kind].float()})
    sizes = inputs.original_sizes, inputs.reshaped_input_sizes
    expected = processor.post_process_masks(stock.pred_masks, *sizes, binarize=False)[0][0]
    logits, sure = sam.look(pixels / 255)(torch.tensor([prompt]) / torch.tensor([200, 120] * (len(prompt) // 2)))
    assert_alike(logits[0], expected)
    torch.testing.assert_close(sure, stock.iou_scores[0], atol=1e-5, rtol=1e-2)


def test_an_original_checkpoint_gives_the_masks_of_its_own_predictor(tmp_path, monkeypatch):
    def build():
        return modeling.Sam(
            modeling.ImageEncoderViT(64, embed_dim=768, depth=0, out_chans=32),
            modeling.PromptEncoder(32, (4, 4), (64, 64), 4),
            modeling.MaskDecoder(transformer_dim=32, transformer=modeling.TwoWayTransformer(1, 32, 2, 32)),
        )

    monkeypatch.setitem(segment_anything.sam_model_registry, "vit_b", build)
    model, pixels = build(), torch.randint(256, (60, 96, 3), dtype=torch.uint8)
    torch.save(model.state_dict(), tmp_path / "sam.pth")
    predictor, ask = segment_anything.SamPredictor(model), Sam(CPU, str(tmp_path / "sam.pth")).look(pixels / 255)
    predictor.set_image(pixels.numpy())
    point, box = np.array([[20.0, 40.0]]), np.array([8.0, 16.0, 40.0, 50.0])
    for prompt, predict in (
        (point, partial(predictor.predict, point, [1])),
        (box[None], partial(predictor.predict, box=box)),
    ):
        logits, sure = ask(torch.tensor(prompt).float() / torch.tensor([96, 60] * (prompt.size // 2)))
        expected, expected_sure, _ = predict(return_logits=True)
        assert_alike(logits[0], torch.from_numpy(expected))
        np.testing.assert_allclose(sure[0], expected_sure, atol=1e-4)


def test_a_checkpoint_that_is_none_is_named(tmp_path, discs):
    (tmp_path / "page.pth").write_text("<html>")
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pth")
    for name, cause in (("page", "not a checkpoint of SAM"), ("other", "not a checkpoint of SAM"), ("gone", "no such")):
        with pytest.raises(InputError, match=f"{name}.pth: {cause}"):
            Sam(CPU, str(tmp_path / f"{name}.pth")).look(discs[0])
