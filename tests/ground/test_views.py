from ns_ground import views
from tests.ground.rooms import Room


def test_rendered_views_that_show_nothing_new_are_left_out(monkeypatch, device):
    front, back = (Room().views()[index].camera for index in (0, 4))
    monkeypatch.setattr(views, "select_views", lambda *_: [front] * 20 + [back])
    cameras = [photo.camera for photo in views.rendered_views(Room().splat().to(device))]
    assert 4 <= cameras.count(front) < 8 and cameras[-1] is back
