"""`ns-train reorg`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ns_reorg import plan
from ns_splat.errors import InputError
from ns_splat.host.improving import ImprovingTrainer
from ns_splat.scene.gaussians import Gaussians
from ns_splat.training.course import Stage
from shared_cuda import morton_order

if TYPE_CHECKING:
    from ns_reorg.config import ReorgTrainerConfig

logger = logging.getLogger("ns_splat.reorg")

_NOTICEABLE = 0.5  # dB


class ReorgTrainer(ImprovingTrainer):
    config: ReorgTrainerConfig

    def read_input(self) -> None:
        config = self.config
        if config.splat is None:
            return
        count = len(self.read_splat(config.splat).gaussians)
        if config.rounds == 0 and self.budget != count:
            raise InputError(f"--rounds 0 keeps the splat's {count:,} Gaussians, so it cannot meet another --budget")
        if config.data is None:
            raise InputError(f"{config.splat}: it brings no photos to fine-tune on; name its capture with --data")

    def first_gaussians(self) -> Gaussians[Tensor]:
        gaussians = super().first_gaussians()
        return gaussians if self.config.splat is None else gaussians[morton_order(gaussians.means)]

    def setup(self, test_mode: Any = "val") -> None:
        with self._reporting_refusals():
            self.config.check_writes([self.config.splat])
        super().setup(test_mode)

    def stages(self) -> list[Stage]:
        config = self.config
        first = super().stages() if config.splat is None else []
        return first + plan.stages(config.rounds, config.machine.seed, config.pipeline.model.rim)

    def train_iteration(self, step: int) -> Any:
        outputs = super().train_iteration(step)
        if self.pipeline.model.before is None and self.course.stage.name != "train":
            self.pipeline.model.before = self.course.stage_input
        return outputs

    def conclude(self) -> None:
        model = self.pipeline.model
        if model.before is None:
            return
        shortfall = plan.shortfall(model.before, model.gaussians, self.pipeline.datamanager.train_photos)
        worse = f"The new splat is {shortfall:.2f} dB worse than the input on the training photos"
        advice = "A new run with more steps (--max-num-iterations) may do better."
        if len(model.gaussians) >= len(model.before) and not shortfall <= 0:
            logger.warning(f"{worse}, so the input is kept as the result. {advice}")
            model.gaussians = model.before
        elif not shortfall <= _NOTICEABLE:
            logger.warning(f"{worse}, with {len(model.gaussians) / len(model.before):.0%} of its Gaussians. {advice}")
        self.journal.lap("evaluate")
