"""The whole of `--cut-out` with the real SAM, on a small ray-traced capture with exact masks."""

import json
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch

import ns_splat
from benchmarks.circled import Circled
from benchmarks.cut_out import against
from ns_splat.cutout.job import PlainJob
from ns_splat.cutout.options import CutOutOptions, DraftOptions, OutlineOptions
from ns_splat.cutout.subject import Subject
from ns_splat.errors import InputError
from ns_splat.files.captures import write_capture
from ns_splat.job.options import PlainOptions
from ns_splat.job.runner import run_job
from ns_splat.scene.photo import Photo
from tests.cutout.test_steps import ball, dots, ring

SMALL = partial(
    CutOutOptions,
    scene=DraftOptions(pixels=20_000, gaussians=6000, steps=300),
    close_up=DraftOptions(pixels=20_000, gaussians=8000, steps=200),
    outline=OutlineOptions(views=4, majorities=(0.5,), points=2),
)


def test_a_chair_is_cut_out_of_its_room_once_and_keeps_its_place_on_earth(tmp_path):
    chair = Circled.named("chair")

    def photos(cameras, alone=False):
        return chair.photos([camera.resized(176, 132) for camera in cameras], alone)

    first, *others = photos(chair.cameras(17))
    write_capture(tmp_path / "in", others, [first])
    (tmp_path / "in/posing.json").write_text(json.dumps({"geodetic_origin": [48.0, 11.0, 500.0]}))
    run = partial(ns_splat.run, data=tmp_path / "in", cut_out=True, keep_cameras=True, output_dir=tmp_path)
    with mock.patch("ns_splat.cutout.job.CutOutOptions", SMALL):
        result = run(budget="3000", max_num_iterations=190)
        with (
            mock.patch("ns_splat.cutout.subject.Course", side_effect=AssertionError("the drafts are cached")),
            mock.patch("ns_splat.cutout.subject.outline", side_effect=AssertionError("the labels are cached")),
        ):
            brief = run(budget="3000", max_num_iterations=2)
    truth = photos(chair.cameras(4, (23, 55), seed=1), alone=True)
    iou, halo, white, black = np.mean([against(result.gaussians.to("cpu"), photo) for photo in truth], axis=0)
    assert iou > 0.93 and halo < 0.005 and min(white, black) > 20 and result.psnr > 31
    resumed = ns_splat.run(load_dir=brief.folder, max_num_iterations=4, output_dir=tmp_path)
    assert resumed.report["geodetic_origin"] == [48.0, 11.0, 500.0] and (resumed.folder / "views").is_dir()


def test_the_photos_are_scaled_once(tmp_path):
    cameras = ring()
    grey = np.full((150, 200, 3), 128, np.uint8)
    write_capture(tmp_path / "in", [Photo(str(index), camera, grey) for index, camera in enumerate(cameras)])
    draft, _ = dots(ball([0, 0, 0.25], 0.3))
    with mock.patch("ns_splat.cutout.job.find_subject", return_value=Subject(draft, torch.ones(len(draft)), 1.0)):
        options = {"budget": "200", "max_num_iterations": 2, "camera_res_scale_factor": 0.5}
        job = PlainJob(PlainOptions(data=tmp_path / "in", cut_out=True, device="cpu", output_dir=tmp_path, **options))
        run_job(job)
    assert job.views.train_cameras[0].width == 100


def test_a_model_without_cutting_out_is_refused(tmp_path):
    with pytest.raises(InputError, match="--sam would have no effect"):
        ns_splat.run(data=tmp_path, sam="other", output_dir=tmp_path)
