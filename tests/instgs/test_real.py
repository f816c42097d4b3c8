"""The whole method with its real models, on the ray-traced `cars`, against the cars' true poses and bounds."""

import json

import numpy as np
import torch

from ns_instgs.course import instanced
from ns_instgs.finding import Search, find_repeats
from ns_instgs.finding.options import MaskOptions, Thresholds
from ns_splat.align.distances import degrees_between
from ns_splat.files.captures import load_photos, read_capture
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.similarity import Similarity
from ns_splat.training.targets import Targets
from tests import scenes

SEARCH = Search(thresholds=Thresholds(masks=MaskOptions(photos=5, prompts=16)))


def inside(car, means):
    """Which Gaussians lie within a car's bounds and above the floor, give or take 2 cm."""
    local = Similarity.from_matrix(car["world_from_object"]).inverse().apply(means)
    low, high = np.array(car["bounds"])
    return ((local > low + np.array([-0.02, -0.02, 0.02])) & (local < high + 0.02)).all(axis=1)


def test_eight_cars_become_instances_of_one_at_the_quality_of_the_input(data):
    capture = read_capture(data / "cars" / "whole")
    training, held_out = (load_photos(shots, 500_000) for shots in capture.split(8))
    plain = scenes.course_for(training, capture.points, steps=800, budget=30_000).run()

    (repeat,) = find_repeats(plain, training, SEARCH)
    (cars,) = json.loads((data / "cars" / "truth.json").read_text())["instances"].values()
    truth = np.array([inside(car, plain.means.numpy()) for car in cars])
    found = [int(truth[:, copy.rows].sum(axis=1).argmax()) for copy in repeat.copies]
    assert sorted(found) == list(range(8))
    right = sum(truth[car, copy.rows].sum() for car, copy in zip(found, repeat.copies, strict=True))
    frames = [
        Similarity.from_matrix(cars[car]["world_from_object"]).inverse() @ copy.world_from_template
        for car, copy in zip(found, repeat.copies, strict=True)
    ]
    assert right / sum(len(copy.rows) for copy in repeat.copies) > 0.98
    assert right / truth.sum() > 0.88
    assert max(degrees_between(frame, frames[0]) for frame in frames) < 2

    scene = instanced(plain, [repeat], Targets(training, torch.device("cpu"), 0), 400).scene
    assert [len(template.placements) for template in scene.templates] == [8]
    copies = plain[torch.cat([copy.rows for copy in repeat.copies])]
    assert InstancedScene(copies).nbytes > 8 * scene.templates[0].nbytes
    assert scenes.psnr(scene.expanded(), held_out) > scenes.psnr(plain, held_out) - 0.1
