"""What the methods share that start from `--splat`, and train one first where there is none."""

from __future__ import annotations

import logging
from typing import Any

from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.files.captures import host_frames
from ns_splat.files.inputs import run_of
from ns_splat.files.runs import Source, capture_of
from ns_splat.job.base import name_of
from ns_splat.job.options import ImprovingOptions
from ns_splat.job.views import Views
from ns_splat.method import SplatJob
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.stand_ins import VIEWS, own_photos
from ns_splat.training.budget import parse_budget
from ns_splat.training.framing import find_frame

logger = logging.getLogger(__name__)


class ImprovingJob(SplatJob):
    options: ImprovingOptions

    def run_name(self) -> str:
        options = self.options
        return name_of(options.data or (options.splat and capture_of(options.splat)))

    def budget_for(self, given: Gaussians[Any]) -> int:
        """The `--budget`, which may be a share of the given splat, and by default is all of it."""
        return parse_budget(self.options.budget, len(given)) if self.options.budget else len(given)

    def take_input(self, source: Source, renders: int = VIEWS) -> Gaussians[Tensor]:
        """Sets `views` to the splat's photos, or else to some `renders` of it. Returns the splat in their frame."""
        options = self.options
        options.refuse_unused("no splat is trained from seed points", "strategy")
        gaussians = source.gaussians.to(self.device)
        if options.data is None and source.capture is None:
            if options.holdout:
                options.refuse_unused("the splat brings no photos; name them with --data", "holdout")
            logger.info("The splat brings no photos, so its own renders stand in for them. Name a capture with --data.")
            self.views = self.keep_views(*own_photos(gaussians, options.splat, options.seed, renders))
            return gaussians

        self.views = self._photos_of(source)
        unseen = set(source.held_out or ())
        self.foreign_split = source.foreign_split or any(shot.name not in unseen for shot in self.views.held_out_shots)
        candidates = [Similarity(), *host_frames(self.given_capture)]
        capture_from_splat = find_frame(gaussians, self.views.train_photos, candidates)
        if capture_from_splat is None:
            frames = "in the capture's frame or in one of nerfstudio's"
            raise InputError(f"{options.splat}: it does not fit the photos of {self.views.path}, {frames}")
        if capture_from_splat is candidates[0]:
            return gaussians
        logger.info("The splat is in nerfstudio's normalised frame. The result is in the capture's own.")
        return gaussians.transformed(capture_from_splat)

    def _photos_of(self, source: Source) -> Views:
        """Holds out what the splat's run held out, and nothing beside a bare splat, unless `--holdout` asks.

        Withholding a photo that the splat was trained on would damage its view of that place.
        """
        options = self.options
        path = options.data or source.capture
        left_out = source.left_out if path == source.capture else None
        # A capture that the input run wrote is copied, so that this run outlives that one.
        if path and options.splat and not options.data and path.is_relative_to(run_of(options.splat)):
            path = self.store.copy_in(path)
        if options.holdout not in (None, source.holdout):
            return self.open_capture(path, left_out=left_out)
        if source.held_out is None:
            logger.info("The splat may have been trained on every photo, so none is held out. --holdout 8 would.")
        holdout = source.holdout if source.held_out else 0
        return self.open_capture(path, holdout, source.held_out, left_out)
