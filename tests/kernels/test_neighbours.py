import pytest
import torch

from shared_cuda import morton_order, nearest


@pytest.mark.parametrize("k", [1, 4, 21])
def test_neighbours_match_brute_force(device, k):
    generator = torch.Generator().manual_seed(k)
    points, queries = torch.randn(500, 3, generator=generator) ** 3, torch.randn(90, 3, generator=generator)
    distances, indices = nearest(points.to(device), queries.to(device), k)
    expected = torch.cdist(queries.double(), points.double()).topk(k, largest=False)
    assert torch.equal(indices.cpu(), expected.indices)
    assert torch.allclose(distances.cpu().double(), expected.values, rtol=1e-5)


def test_too_few_points_are_refused():
    with pytest.raises(ValueError, match="among 2"):
        nearest(torch.zeros(2, 3), torch.zeros(1, 3), 3)


def test_morton_order_keeps_neighbours_together():
    points = torch.rand(4000, 3, generator=torch.Generator().manual_seed(0))
    order = morton_order(points)
    assert torch.equal(order.sort().values, torch.arange(4000))
    assert points[order].diff(dim=0).norm(dim=1).mean() < 0.15 * points.diff(dim=0).norm(dim=1).mean()
