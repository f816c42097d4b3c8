import json

import numpy as np
import pytest
import torch
import transformers

from ns_splat.errors import InputError
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.vision.grounding import Detector, phrases_of
from tests.vision import tiny


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    torch.manual_seed(0)
    return Detector(torch.device("cpu"), tiny.detector(tmp_path_factory.mktemp("detector")))


def test_a_prompt_is_split_into_distinct_names():
    assert phrases_of(" Red  chair. bottle, red chair.") == ["red chair", "bottle"]
    with pytest.raises(InputError, match="names nothing"):
        phrases_of(" . ")


def test_the_model_runs_from_a_folder(detector, discs):
    boxes, labels = detector.boxes(discs[0], ["red chair", "bottle"])
    assert len(boxes) and set(labels.tolist()) <= {0, 1}
    assert (boxes[:, :2] >= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all() and (boxes <= 1).all()


def test_sure_boxes_are_kept_once_with_the_phrase_of_their_best_word(detector, discs, monkeypatch):
    logits = torch.full((1, 5, 16), -9.0)  # [CLS] red chair . bottle . [SEP]
    logits[0, range(5), [2, 4, 4, 1, 3]] = torch.tensor([1.0, 3.0, 2.0, -2.0, 5.0])
    centred = torch.tensor(
        [[0.2, 0.3, 0.2, 0.4], *[[0.7, 0.5, 0.2, 0.2]] * 2, [0.5, 0.9, 0.1, 0.1], [0.9, 0.1, 0.1, 0.1]]
    )
    answer = transformers.utils.ModelOutput(logits=logits, pred_boxes=centred[None])
    monkeypatch.setattr(transformers.GroundingDinoForObjectDetection, "forward", lambda *_, **__: answer)
    boxes, labels = detector.boxes(discs[0], ["red chair", "bottle"])
    torch.testing.assert_close(boxes, torch.tensor([[0.6, 0.4, 0.8, 0.6], [0.1, 0.1, 0.3, 0.5]]))
    assert labels.tolist() == [1, 0]


def test_a_prompt_beyond_the_models_limit_is_refused(detector, discs):
    with pytest.raises(InputError, match="the limit is 16"):
        detector.boxes(discs[0], ["chair"] * 8)


def test_detr_finds_the_chairs_of_the_hall_and_refuses_words_that_it_never_learnt(data):
    detr = Detector(torch.device("cpu"), "facebook/detr-resnet-50")
    with pytest.raises(InputError, match=r"does not know 'sofa', 'window'; it knows .*couch"):
        detr.check(["chair", "sofa", "window"])
    shot = read_capture(data / "hall" / "whole").shots[0]
    boxes, labels = detr.boxes(torch.tensor(load_photos([shot], 10**6)[0].rgb) / 255, ["giraffe", "chair"])
    truth = json.loads((data / "hall" / "truth.json").read_text())["instances"]["chair"]
    middles = [np.array(chair["world_from_object"])[:3] @ [*np.mean(chair["bounds"], axis=0), 1] for chair in truth]
    places = shot.camera.project(np.array(middles))[0] / [shot.camera.width, shot.camera.height]
    on_a_chair = [((places > box[:2]) & (places < box[2:])).all(axis=1).any() for box in boxes.numpy()]
    assert sum(on_a_chair) >= max(3, 0.6 * len(boxes)) and labels.unique().tolist() == [1]
