from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of real captures and splat files, which a user's clone does not have."""
    if not DATA.is_dir():
        pytest.skip("needs the real test data in ../shared/data")
    return DATA
