"""`ns-train`: any method's job, inside nerfstudio's loop with its viewer and loggers."""

from __future__ import annotations

import copy
import os
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

from nerfstudio.engine.optimizers import Optimizers
from nerfstudio.engine.trainer import Trainer, TrainerConfig
from nerfstudio.utils import writer

from ns_splat import ranks
from ns_splat.host.console import fail, refusing, say
from ns_splat.host.launch import launch, let_first_report, wants_processes
from ns_splat.job.base import Job, StepFigures
from ns_splat.job.runner import FAILURES, Runner


class JobTrainer:
    """What `ns-train` builds from a method's config. It starts the processes, and runs the job in each."""

    def __init__(self, config: TrainerConfig) -> None:
        self.config = config

    def setup(self) -> None:
        """nerfstudio's part is set up in `train`, once the job has a folder, photos and Gaussians."""

    def train(self) -> None:
        if wants_processes(self.config.machine):
            with refusing():
                launch(self.config)
        job: Job = pkgutil.resolve_name(self.config.JOB)(self.config.options())
        job.host_settings = self.config.host_settings()
        runner = Runner(job, say)
        with _exiting(job), _quiet_unless_first(), runner.guarded():
            runner.start()
            if ranks.rank():
                runner.train()
                runner.finish()
                return
            loop = HostLoop(self.config, runner)
            loop.setup()
            job.log.lap("load")
            loop.train()
            result = runner.finish()
        if result.failures:
            fail(" ".join(result.failures))
        loop.keep_viewer_open()


SplatTrainer = JobTrainer
"""The name that runs of 0.2.0 hold in their `config.yml`."""


class HostLoop(Trainer):
    """nerfstudio's training loop, for its viewer, its table of steps and its loggers. The runner takes the steps."""

    def __init__(self, flags: TrainerConfig, runner: Runner) -> None:
        job = self.job = runner.job
        self.runner = runner
        config = copy.deepcopy(flags)
        config.open_run(job.folder, job.options, job.views, job.frame)
        config.data = None  # The viewer then saves camera paths in the run, and not in the capture.
        config.max_num_iterations = job.steps
        config.machine.device_type = job.device.type
        super().__init__(config, world_size=ranks.count())
        self.device = str(job.device)
        self._start_step = job.steps_done
        self._shut_down = False
        job.unlocked = self._unlocked

    def setup_optimizers(self) -> Optimizers:
        """The host calls this between building the pipeline and the viewer. The job has its own optimiser."""
        self.pipeline.datamanager.views = self.job.views
        self.pipeline.foreign_split = self.job.foreign_split
        self._show()
        return Optimizers({}, {})

    def train_iteration(self, step: int) -> StepFigures:
        if step >= self.job.steps_done:  # Several ranks take as many of the host's steps at once.
            self._figures = self.runner.step()
            self._show()
        return self._figures

    @property
    def stop_training(self) -> bool:
        paused_and_signalled = self.training_state == "paused" and self.job.stop.number > 0
        return self._shut_down or paused_and_signalled or not self.runner.running

    @stop_training.setter
    def stop_training(self, stop: bool) -> None:
        self._shut_down = stop

    def keep_viewer_open(self) -> None:
        """Serves the result until Ctrl-C, if the flags ask for that."""
        if not self.config.viewer.quit_on_train_completion:
            self._show()
            self._train_complete_viewer()

    def save_checkpoint(self, step: int) -> None:
        """The runner saves the checkpoints."""

    def _load_checkpoint(self) -> None:
        """The runner has loaded it."""

    def _check_viewer_warnings(self) -> None:
        """The host warns that nothing is evaluated, but every run ends with its held-out scores."""

    def _after_train(self) -> None:
        self.training_state = "completed"
        if self.job.steps_done > self._start_step:  # The host's log fails without a step.
            writer.write_out_storage()

    def _show(self) -> None:
        self.pipeline.model.show(self.job.shown(), self.job.before, self.job.findings)

    @contextmanager
    def _unlocked(self) -> Iterator[None]:
        self.train_lock.release()
        try:
            yield
        finally:
            self.train_lock.acquire()


@contextmanager
def _exiting(job: Job) -> Iterator[None]:
    """Turns a stop or a failure into an exit code. The host would print a traceback, and exit with 0 on Ctrl-C."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(job.stop.exit_code)
    except FAILURES as error:
        if not ranks.rank():
            fail(str(error))
        let_first_report()
        if isinstance(error, ConnectionError):
            sys.exit(1)
        fail(f"rank {ranks.rank()}: {error}")


@contextmanager
def _quiet_unless_first() -> Iterator[None]:
    with ExitStack() as stack:
        if ranks.rank():
            nowhere = stack.enter_context(open(os.devnull, "w"))
            stack.enter_context(redirect_stdout(nowhere))
            stack.enter_context(redirect_stderr(nowhere))
        yield
