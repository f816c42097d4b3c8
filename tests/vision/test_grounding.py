import pytest
import torch
import transformers

from ns_splat.errors import InputError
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
