"""Methods that start from `--splat`, and train one first where there is none."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

from torch import Tensor

from ns_splat.errors import InputError
from ns_splat.files.captures import host_frames
from ns_splat.files.runs import Source, load_splat
from ns_splat.host.trainer import SplatTrainer
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.similarity import Similarity
from ns_splat.scene.stand_ins import own_photos
from ns_splat.training.budget import parse_budget
from ns_splat.training.framing import find_frame

logger = logging.getLogger(__name__)


class ImprovingTrainer(SplatTrainer):
    _given: tuple[Path, Source] | None = None

    def read_splat(self, path: Path) -> Source:
        """For `read_input`. Sets `budget`, and takes a run's capture and split unless flags name others."""
        config, source = self.config, load_splat(path)
        self._given = path, source
        self.budget = self.budget_for(source.gaussians)
        if config.data in (None, source.capture) and config.holdout is None:
            config.holdout = source.holdout
        config.use_capture(config.data or source.capture)
        return source

    def budget_for(self, given: Gaussians[Any]) -> int:
        return len(given) if self.config.budget is None else parse_budget(self.config.budget, len(given))

    def stand_in(self, path: Path, source: Source) -> None:
        """For `read_input`, where there are no photos. The splat's own renders become the run's capture."""
        config = self.config
        logger.info("The splat brings no photos, so its own renders stand in for them. Name a capture with --data.")
        self.keeper.announce()
        self.keep_views(*own_photos(source.gaussians.to(config.machine.device_type), path, config.machine.seed))

    def first_gaussians(self) -> Gaussians[Tensor]:
        """The splat that was read, in the capture's frame."""
        if self._given is None:
            return super().first_gaussians()
        (path, source), self._given = self._given, None
        data, gaussians = self.pipeline.datamanager, source.gaussians.to(self.device)
        if self.generated:
            return gaussians
        candidates = [Similarity(), *host_frames(data.capture)]
        capture_from_splat = find_frame(gaussians, data.train_photos, candidates)
        if capture_from_splat is None:
            frames = "in the capture's frame or in one of nerfstudio's"
            raise InputError(f"{path}: it does not fit the photos of {self.config.data}, {frames}")
        moved = capture_from_splat is not candidates[0]
        if moved:
            logger.info("The splat is in nerfstudio's normalised frame. The result is in the capture's own.")
        self.pipeline.foreign_split = source.foreign_split or moved or source.holdout not in (None, self.config.holdout)
        return gaussians.transformed(capture_from_splat) if moved else gaussians
