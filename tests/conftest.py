import os
from pathlib import Path
from unittest import mock

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """The tests of a folder share trained runs, so under `--dist loadgroup` they go to one worker."""
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with mock.patch.dict(os.environ, NS_SPLAT_CACHE=str(tmp_path_factory.mktemp("cache"))):
        yield


@pytest.fixture(scope="session", autouse=True)
def brief_guard():
    """A quarter of its views cover the tests' small scenes. All would take longer than the runs that they judge."""
    with mock.patch("ns_reorg.guard._VIEWS", 32):
        yield


@pytest.fixture(scope="session")
def data():
    """The folder of real captures and splat files, which a user's clone does not have."""
    if not DATA.is_dir():
        pytest.skip("needs the real test data in ../shared/data")
    return DATA


@pytest.fixture(scope="session")
def device():
    """Where the methods' tests run: on a GPU if there is one. The kernels' tests have their own, for each back end."""
    import torch

    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(scope="session")
def trained(device):
    """A splat of the generated scene, with its training and held-out photos. Tests must not change it."""
    from tests import scenes

    photos, points = scenes.generated()
    train, held_out = scenes.split(photos)
    return scenes.course_for(train, points, device).run(), train, held_out
