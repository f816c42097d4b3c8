"""The job of `ns-train splat`: plain training, which `--cut-out` narrows to the subject."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ns_splat import sfm
from ns_splat.cutout.matting import matted
from ns_splat.cutout.options import CutOutOptions
from ns_splat.cutout.subject import circled_point, find_subject
from ns_splat.files.spilling import spilled
from ns_splat.job.options import PlainOptions
from ns_splat.method import SplatJob
from ns_splat.progress import track
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import evenly_spaced
from ns_splat.training.budget import parse_budget
from ns_splat.training.defaults import allowance
from ns_splat.vision.sam import Sam


class PlainJob(SplatJob):
    """With `--cut-out`, it trains and scores on photos of the subject alone, which the run keeps in `views/`."""

    options: PlainOptions

    def prepare(self) -> None:
        options = self.options
        if not options.cut_out:
            super().prepare()
            return
        budget = parse_budget(options.budget) if options.budget else None
        whole = self.open_capture(options.data)
        thresholds = CutOutOptions(seed=options.seed)
        circled_point(whole.train_cameras, thresholds)  # Before the photos are read.
        subject = find_subject(whole.train_photos, whole.capture.points, Sam(self.device, options.sam), thresholds)

        def cut(photos: Sequence[Photo]) -> list[Photo]:
            return spilled(matted(photo, subject, thresholds) for photo in track(photos, "Cutting out"))

        training = cut(whole.train_photos)
        kept = self.keep_views(training, cut(whole.held_out_photos), generated=False)
        self.views = replace(kept, scale=1.0, left_out=whole.left_out_names)  # The photos are scaled already.
        sfm.carry_posing(whole.path, self.views.path)
        self.log.lap("cut out")
        covered = [photo.camera.within(max(1, int(photo.shown.sum()))) for photo in training]
        budget = budget or allowance(self.device).budget(covered)
        first = subject.gaussians
        self.start_course(first[evenly_spaced(range(len(first)), max(1, budget // 2))], budget)
