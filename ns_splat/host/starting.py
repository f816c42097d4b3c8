"""How every method's `ns-train` gets to its first step, from inputs or a checkpoint, and how it gives up."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
import torch
from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer
from torch import Tensor

import shared_cuda
from ns_splat import ranks
from ns_splat.errors import InputError
from ns_splat.host import results
from ns_splat.host.account import Account
from ns_splat.host.console import fail, noting, say
from ns_splat.host.data import CaptureConfig
from ns_splat.host.frame import HostFrame
from ns_splat.host.journal import Journal
from ns_splat.host.keeping import Keeper
from ns_splat.host.launch import let_first_report, quiet_unless_first
from ns_splat.host.pipeline import SplatPipeline
from ns_splat.job.stopping import Stop, handling
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training.defaults import allowance
from ns_splat.training.divergence import Diverged
from ns_splat.training.state import unpacked

if TYPE_CHECKING:
    from ns_splat.host.config import SplatTrainerConfig

_FAULTS = (OSError, MemoryError, torch.OutOfMemoryError, shared_cuda.KernelError)


class Work(Protocol):
    """A method's steps, such as a `Course`."""

    step: int

    @property
    def steps(self) -> int: ...

    def reschedule(self, steps: int) -> None: ...

    def state_dict(self) -> dict[str, Any]: ...


class StartingTrainer(Trainer):
    """Of several processes, only rank 0 reads the input and begins. The others `resume` from its first state."""

    config: SplatTrainerConfig
    pipeline: SplatPipeline
    course: Work
    RESULTS: ClassVar[tuple[str, ...]] = ()
    """The files and folders that the method writes beside `splat.ply`."""

    def __init__(self, config: SplatTrainerConfig, local_rank: int = 0, world_size: int = 1) -> None:
        self.config, self.journal, self.keeper = config, Journal(), Keeper(config)
        self.account = Account({"format": config.format})
        self.generated = False
        """Whether the capture is renders that stand in for photos."""
        self.stop, self.stop_training = Stop(), False
        with self._reporting_refusals():
            self._resumed = self._join() if ranks.rank() else self._open()
            super().__init__(self.config, local_rank, world_size)

    def read_input(self) -> None:
        """Reads the other inputs, and may call `config.use_capture` or `keep_views`. Not called on a resume."""

    def assist(self) -> None:
        """What the other ranks do meanwhile: the same calls to `ranks` as `read_input`. It writes nothing."""

    def begin(self) -> None:
        """Sets `course`, and calls `show`. The capture can be read now. Not called on a resume."""
        raise NotImplementedError

    def resume(self, state: dict[str, Any]) -> None:
        """Sets `course` from a checkpoint, which the pipeline has loaded."""
        raise NotImplementedError

    def stored(self) -> dict[str, Any]:
        """Further keys of a checkpoint."""
        return {}

    def is_sound(self) -> bool:
        """Whether this step's state is worth a checkpoint. May raise `Diverged`."""
        return True

    def keep_views(self, training: Sequence[Photo], held_out: Sequence[Photo], generated: bool = True) -> None:
        """For `read_input`. Writes them into the run, as its capture."""
        self.keeper.keep_views(training, held_out)
        self.generated = generated

    def show(self, gaussians: Gaussians[Tensor]) -> None:
        """Gives the model its first Gaussians, and the viewer a frame that suits them."""
        distance = viewing_distance(gaussians, self.pipeline.datamanager.train_cameras)
        self.config.pipeline.datamanager.dataparser.frame = HostFrame.around(gaussians.origin, distance)
        self.pipeline.build_model()
        self.pipeline.model.gaussians = gaussians

    def _open(self) -> dict[str, Any] | None:
        state = self.keeper.open()
        ranks.from_first((self.config, state is None))
        if state is None:
            self.read_input()
        else:
            self.journal.take_over(state["journal"])
        if self.config.data is None:
            raise InputError("no capture was given; name one with --data")
        self.keeper.announce()
        return state

    def _join(self) -> Any:
        self.config, fresh = ranks.from_first(None)
        shared_cuda.choose_rasteriser(self.config.rasteriser)
        if fresh:
            self.assist()
        self.stop.unsaved = True  # Rank 0 says when to stop.
        self.config, state = ranks.from_first(None)
        return state

    def setup(self, test_mode: Any = "val") -> None:
        with self._reporting_refusals():
            if ranks.rank():  # No viewer, and no logs.
                self.pipeline = self.config.pipeline.setup(device=self.device, test_mode=test_mode)
                return self._resume()
            data = self.config.data
            try:
                super().setup(test_mode)
            finally:
                self.config.data = data
        self.journal.lap("load")

    def setup_optimizers(self) -> Optimizers:
        """The host calls this once the pipeline exists, and before the viewer does. The course is our optimiser."""
        config, data, device = self.config, self.pipeline.datamanager, self.pipeline.device
        config.holdout = CaptureConfig.holdout if config.holdout is None else config.holdout
        parser = config.pipeline.datamanager.dataparser
        parser.holdout, parser.run = config.holdout, self.base_dir
        parser.max_pixels = config.max_pixels = config.max_pixels or allowance(device).max_pixels
        config.check_writes([data.capture.points_file])
        if self._resumed is None:
            self.begin()
        else:
            self._resume()
        self.stop.unsaved = True
        config.max_num_iterations, self._start_step = self.course.steps, self.course.step
        self.keeper.claim(self.RESULTS, self.course.step)
        self._save_if_new()
        ranks.from_first((config, self._state()))
        config.data = None  # Until `setup` ends, so that the viewer saves camera paths in the run, not in the capture.
        return Optimizers({}, {})

    def _resume(self) -> None:
        state, self._resumed = self._resumed, None
        assert state is not None
        was, now = state["poses"], self._poses()
        if was.keys() != now.keys() or not all(np.allclose(was[name], now[name], 1e-9, 1e-9) for name in now):
            raise InputError(f"{self.config.data}: its photos or cameras are not those of the run that is resumed")
        self.show(unpacked(state["pipeline"]["gaussians"], self.pipeline.device))
        self.pipeline.load_pipeline(state["pipeline"], state["step"])
        self.generated = state.get("rendered", False)
        self.resume(state)
        steps = self.config.max_num_iterations or self.course.steps
        if steps < self.course.step or self.course.step == steps < self.course.steps:
            raise InputError(f"--max-num-iterations is a total, and must be above the {self.course.step} steps done")
        self.course.reschedule(steps)

    def _poses(self) -> dict[str, list[list[float]]]:
        shots = self.pipeline.datamanager.train_shots
        return {shot.name: shot.camera.camera_from_world.matrix.tolist() for shot in shots}

    def _load_checkpoint(self) -> None:
        """Done by `setup_optimizers`."""

    def _check_viewer_warnings(self) -> None:
        """The host warns that nothing is evaluated, but every run ends with its held-out scores."""

    def _on_signal(self, number: int, frame: Any) -> None:
        self.stop.handle(number, frame)
        if getattr(self, "training_state", None) == "paused":  # No step will come to see it.
            self.stop.agreed, self.stop_training = number, True

    def _save_if_new(self) -> None:
        if self.keeper.step != self.course.step or self.keeper.clock.due:
            self.is_sound()
            self.keeper.save(self._state(), self.course.step)

    def _state(self) -> dict[str, Any]:
        return {
            "step": max(0, self.course.step - 1),
            "pipeline": self.pipeline.stored(),
            "course": self.course.state_dict(),
            "settings": self.config.stored(),
            "poses": self._poses(),
            "journal": self.journal.stored(),
            "rendered": self.generated,
            **self.stored(),
        }

    @contextmanager
    def _reporting_refusals(self) -> Iterator[None]:
        with handling(self._on_signal):
            try:
                with quiet_unless_first(), noting(self.journal.notices):
                    yield
            except KeyboardInterrupt:  # The host would print a traceback and exit with 0.
                self._say_how_to_go_on()
                sys.exit(self.stop.exit_code)
            except (InputError, Diverged, *_FAULTS) as error:
                self._give_up(error)
            except RuntimeError as error:  # torch has no class of its own for this on a CPU.
                if "can't allocate memory" not in str(error):
                    raise
                self._give_up(MemoryError("the memory is full; try a smaller --budget or --max-pixels"))

    def _give_up(self, error: Exception) -> None:
        reason = str(error)
        if ranks.rank():
            let_first_report()
            sys.exit(1) if isinstance(error, ConnectionError) else fail(f"rank {ranks.rank()}: {reason}")
        if isinstance(error, Diverged):
            kept = f"The checkpoint after {self.keeper.step:,} steps is kept in {self.checkpoint_dir}"
            reason = f"training has diverged by step {self.course.step:,}: {error}. {kept}"
        elif isinstance(error, InputError):
            self.keeper.withdraw()
        else:
            self._say_how_to_go_on()
        results.write_refusal(self.config, self.journal, self.account, reason)
        fail(reason)

    def _say_how_to_go_on(self) -> None:
        if self.keeper.resumable:
            when = "" if self.keeper.step is None else f" after {self.keeper.step} of {self.course.steps} steps"
            say(f"Stopped{when}. To go on:\n  {results.resume_command(self.config)}")
