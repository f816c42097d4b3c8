"""`ns-train reorg`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ns_reorg import plan, telling
from ns_reorg.shrinking import FileSize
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
        config.bytes_allowed()
        if config.splat is None:
            return
        source = self.read_splat(config.splat)
        count = len(source.gaussians)
        if config.rounds == 0 and self.budget != count:
            raise InputError(f"--rounds 0 keeps the splat's {count:,} Gaussians, so it cannot meet another --budget")
        if config.data is None:
            if self.budget >= count:
                raise InputError(
                    f"{config.splat}: it brings no photos, so it can only be made smaller; "
                    "name its capture with --data, or give a --budget such as 50%"
                )
            self.stand_in(config.splat, source)

    def budget_for(self, given: Gaussians[Any]) -> int:
        size, degree = self._file_size(), min(given.sh_degree, self.config.pipeline.model.sh_degree)
        return super().budget_for(given) if size is None else size.count(given.with_sh_degree(degree))

    def first_gaussians(self) -> Gaussians[Tensor]:
        gaussians = super().first_gaussians()
        return gaussians if self.config.splat is None else gaussians[morton_order(gaussians.means)]

    def stages(self) -> list[Stage]:
        config, photos, size = self.config, self.pipeline.datamanager.train_photos, self._file_size()
        first = super().stages() if config.splat is None else []
        rounds = plan.stages(config.rounds, config.machine.seed, config.pipeline.model.rim, config.paper)
        if self.generated and not config.paper:
            rounds = plan.without_photos(photos)
        return first + rounds + ([] if size is None else [plan.fitting(size, photos)])

    def train_iteration(self, step: int) -> Any:
        outputs = super().train_iteration(step)
        if self.pipeline.model.before is None and self.course.stage.name != "train":
            self.pipeline.model.before = self.course.stage_input
        return outputs

    def conclude(self) -> None:
        model, data = self.pipeline.model, self.pipeline.datamanager
        if model.before is None:
            return
        shortfall = plan.shortfall(model.before, model.gaussians, data.train_photos)
        worse = f"The new splat is {shortfall:.2f} dB worse than the input on the training photos"
        advice = "A new run with more steps (--max-num-iterations) may do better."
        if len(model.gaussians) >= len(model.before) and not shortfall <= 0:
            logger.warning(f"{worse}, so the input is kept as the result. {advice}")
            model.gaussians = model.before
        elif not (shortfall <= _NOTICEABLE or self.generated):
            logger.warning(f"{worse}, with {len(model.gaussians) / len(model.before):.0%} of its Gaussians. {advice}")
        if size := self._file_size():
            model.gaussians = size.trimmed(model.gaussians, data.train_photos)
        telling.tell(self.account, model.before, model.gaussians, data.train_cameras)
        self.journal.lap("evaluate")

    def _file_size(self) -> FileSize | None:
        limit, output = self.config.bytes_allowed(), self.config.output
        return None if limit is None or output is None else FileSize(limit, output)
