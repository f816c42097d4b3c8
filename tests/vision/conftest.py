import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def discs():
    """A picture of a red and a blue disc on grey, and their masks."""
    y, x = torch.meshgrid(torch.arange(120), torch.arange(200), indexing="ij")
    masks = torch.stack([(x - 45) ** 2 + (y - 40) ** 2 < 25**2, (x - 150) ** 2 + (y - 80) ** 2 < 30**2])
    picture = torch.full((120, 200, 3), 0.6)
    picture[masks[0]], picture[masks[1]] = torch.tensor([0.9, 0.1, 0.1]), torch.tensor([0.1, 0.2, 0.8])
    return picture, masks
