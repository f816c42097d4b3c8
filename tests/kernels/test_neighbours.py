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


def uneven_points(kind, count, generator):
    points = torch.randn(count, 3, generator=generator)
    if kind == "clusters":  # Their sizes span six decades, and a few points lie very far out.
        cluster = torch.randint(7, (count,), generator=generator)
        points = points * 0.1 ** cluster[:, None] + torch.randn(7, 3, generator=generator)[cluster]
        points[:3] *= 1e12
    if kind == "plane":
        points[:, 1] = 5
    return points.round() if kind == "repeats" else points


@pytest.mark.parametrize("kind", ["clusters", "plane", "repeats"])
@pytest.mark.parametrize(("count", "k"), [(1, 1), (32, 32), (33, 3), (1025, 32), (40_000, 8), (300, 33)])
def test_uneven_points_give_exact_distances_to_distinct_points(device, kind, count, k):
    generator = torch.Generator().manual_seed(count)
    points = uneven_points(kind, count, generator)
    queries = torch.cat([points[:20], points[-5:], 30 * torch.randn(10, 3, generator=generator)])
    distances, indices = (tensor.cpu() for tensor in nearest(points.to(device), queries.to(device), k))
    every = (queries[:, None].double() - points).norm(dim=2)
    assert torch.allclose(distances.double(), every.topk(k, largest=False).values, rtol=1e-5, atol=0)
    assert torch.allclose(distances.double(), every.gather(1, indices), rtol=1e-5, atol=0)
    assert indices.sort().values.diff().all()


def test_no_queries_have_no_neighbours(device):
    distances, indices = nearest(torch.rand(5, 3, device=device), torch.empty(0, 3, device=device), 2)
    assert distances.shape == indices.shape == (0, 2)


def test_points_that_are_not_finite_are_refused(device):
    points = torch.tensor([[0, 0, 0], [torch.nan, 0, 0]], device=device)
    with pytest.raises(ValueError, match="finite"):
        nearest(points, points[:1], 1)


def test_too_few_points_are_refused():
    with pytest.raises(ValueError, match="among 2"):
        nearest(torch.zeros(2, 3), torch.zeros(1, 3), 3)


def test_morton_order_keeps_neighbours_together():
    points = torch.rand(4000, 3, generator=torch.Generator().manual_seed(0))
    order = morton_order(points)
    assert torch.equal(order.sort().values, torch.arange(4000))
    assert points[order].diff(dim=0).norm(dim=1).mean() < 0.15 * points.diff(dim=0).norm(dim=1).mean()
