import torch

from ns_splat.scene.camera import Camera
from ns_splat.training.floaters import in_the_way


def test_what_hangs_by_an_eye_goes_unless_a_photo_shows_it_from_nearby(trained):
    far, near = (Camera.looking_at([0, 0, z], [0, 0, 99], [0, 1, 0], 40, 40, 40) for z in (0, 29))
    three = trained[0][:3].map(torch.clone)
    three.means[:] = three.means.new_tensor([[0, 0, 30], [5, 0, 30], [5, 0, 31]] - three.origin)
    gaps = three.means.new_tensor([0.3, 0.3, 1.0])
    assert in_the_way(three, gaps, [far], 30.0).tolist() == [True, True, False]
    assert in_the_way(three, gaps, [far, near], 30.0).tolist() == [False, True, False]
