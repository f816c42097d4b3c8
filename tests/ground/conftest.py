import errno
import os
from unittest import mock

import pytest

from ns_ground.collection import Collection
from ns_ground.reference import distil
from ns_splat.files.captures import read_capture
from ns_splat.vision.features import Dino
from tests.ground.rooms import Room


@pytest.fixture(scope="package")
def dino(device):
    return Dino(device)


@pytest.fixture(scope="package")
def reference(dino):
    return distil(Room().splat().to(dino.device), Room().views(), dino)


@pytest.fixture
def without_links(monkeypatch):
    """As on exFAT."""
    monkeypatch.setattr(os, "symlink", mock.Mock(side_effect=PermissionError(errno.EPERM, "Operation not permitted")))


@pytest.fixture
def collect(tmp_path):
    def collect(name, photos, world_from_source, room=None):
        folder = (room or Room()).write(tmp_path / name, photos, world_from_source)
        return Collection(name, read_capture(folder), folder)

    return collect
