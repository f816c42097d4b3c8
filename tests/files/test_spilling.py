"""Photos beyond what is held in memory."""

import tracemalloc

import numpy as np
import torch

from ns_splat.files import spilling
from ns_splat.scene.camera import Camera
from ns_splat.scene.photo import Photo
from ns_splat.training import targets

CAMERA = Camera.looking_at([0, 0, -3], [0, 0, 0], [0, -1, 0], 100.0, 201, 151)


def photo(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(151, 201, 5), dtype=np.uint8)
    return Photo(str(seed), CAMERA, pixels[..., :3].copy(), *([pixels[..., 3], pixels[..., 4] > 9] if seed % 2 else []))


def test_they_keep_their_pixels_and_take_no_memory(monkeypatch, tmp_path):
    monkeypatch.setenv("NS_SPLAT_CACHE", str(tmp_path / "cache"))
    for module in (spilling, targets):
        monkeypatch.setattr(module, "RESIDENT_BYTES", 200_000)
    targets.Target.of(photo(0), torch.device("cpu"), 2)  # Its imports do not count.
    tracemalloc.start()
    photos = spilling.spilled(map(photo, range(100)))
    handed = targets.Targets(photos, torch.device("cpu"), 0)
    for index in range(100):
        assert handed.get(index, 1.2).rgb.shape == (126, 168, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000 < sum(each.rgb.nbytes for each in photos) / 4
    for seed, found in enumerate(photos):
        for name, value in vars(photo(seed)).items():
            assert np.array_equal(getattr(found, name), value), name
    assert not any((tmp_path / "cache").iterdir())
