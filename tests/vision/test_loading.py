import pytest
import torch
import transformers

from ns_splat.errors import InputError
from ns_splat.vision.clip import Clip
from ns_splat.vision.features import Dino
from ns_splat.vision.grounding import Detector
from ns_splat.vision.loading import fingerprint
from ns_splat.vision.sam import Sam
from tests.vision import tiny

CPU = torch.device("cpu")
USES = {
    "sam": ("--sam", lambda name, picture, masks: Sam(CPU, name).look(picture)),
    "dino": ("--feature-model", lambda name, picture, masks: Dino(CPU, name).regions(picture, masks)),
    "clip": ("--feature-model", lambda name, picture, masks: Clip(CPU, name).regions(picture, masks)),
    "detector": ("--detector", lambda name, picture, masks: Detector(CPU, name).boxes(picture, ["chair"])),
}


@pytest.mark.parametrize("model", USES)
def test_a_model_that_cannot_be_had_gives_one_line_that_says_what_to_do(model, discs, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    flag, use = USES[model]
    with pytest.raises(InputError, match=f"^the model nobody/nothing could not be loaded .* pass {flag} FOLDER$"):
        use("nobody/nothing", *discs)


@pytest.mark.parametrize("model", ["sam", "dino", "detector"])
def test_another_kind_of_model_is_refused(model, discs, tmp_path):
    with pytest.raises(InputError, match="it is not a"):
        USES[model][1](tiny.clip(tmp_path), *discs)


def test_damaged_weights_are_refused_and_change_the_fingerprint(tmp_path, discs):
    name = tiny.dino(tmp_path)
    before = fingerprint(name)
    assert Dino(CPU, name).regions(*discs).shape == (2, 32) and fingerprint(name) == before
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    assert fingerprint(name) != before
    with pytest.raises(InputError, match="could not be loaded"):
        Dino(CPU, name).regions(*discs)


def test_loading_leaves_the_logging_of_transformers_as_it_was(tmp_path):
    assert Dino(CPU, tiny.dino(tmp_path)).model is not None
    assert transformers.logging.get_verbosity() == transformers.logging.WARNING
    assert transformers.logging.is_progress_bar_enabled()
