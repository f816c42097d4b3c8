"""Takes a job from its options to its result, under `ns-train` and from Python alike."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from ns_splat import progress, ranks
from ns_splat.errors import InputError
from ns_splat.files.inputs import check_not_read
from ns_splat.files.outputs import check_replaceable
from ns_splat.files.run_folder import CHECKPOINTS
from ns_splat.files.splats import check_output, is_vacant
from ns_splat.job.base import Job, StepFigures
from ns_splat.job.log import printing
from ns_splat.job.results import write_refusal
from ns_splat.job.resuming import Resumed, resume, views_in
from ns_splat.job.stopping import handling
from ns_splat.job.store import RunStore
from ns_splat.page import check_page_output, is_page
from ns_splat.report import command
from ns_splat.training.divergence import Diverged
from shared_cuda import KernelError, choose_device, choose_rasteriser

logger = logging.getLogger(__name__)

FAILURES = (InputError, Diverged, OSError, MemoryError, torch.OutOfMemoryError, KernelError)
"""The errors whose message is one line for the user."""


def run_job(job: Job) -> Any:
    """Does the whole job and returns its result. Of several processes, all but rank 0 return None."""
    runner = Runner(job, partial(print, flush=True))
    with runner.guarded():
        runner.start()
        runner.train()
        return runner.finish()


class Runner:
    """Calls a job's methods in order, and does what all jobs need around them: resuming, checkpoints and stopping."""

    def __init__(self, job: Job, say: Callable[[str], None]) -> None:
        self.job = job
        self._say = say

    @property
    def running(self) -> bool:
        return not self.job.stop.agreed and self.job.steps_done < self.job.steps

    def start(self) -> None:
        """Brings the job to its first step, from its inputs or from a checkpoint."""
        job = self.job
        if ranks.rank():
            self._follow_first_rank()
        else:
            resumed = self._open()
            ranks.from_first((job.options, job.folder, resumed is None))
            if resumed is None:
                job.prepare()
            else:
                self._load(resumed)
            self._claim(in_place=resumed is not None and resumed.folder == job.folder.resolve())
            ranks.from_first(job.state_dict())
        job.stop.agree()
        job.log.lap("load")

    def step(self) -> StepFigures:
        job = self.job
        last = max(0, job.steps_done - 1)
        figures = job.step()
        job.stop.agree()
        every = job.options.steps_per_save
        if job.store.clock.due or (every > 0 and (job.steps_done - 1) // every > last // every):
            job.save_checkpoint()
        return figures

    def train(self) -> None:
        """Takes all the steps. Under `ns-train`, nerfstudio's loop does that for rank 0."""
        with progress.working("Training", self.job.steps) as stage:
            while self.running:
                self.step()
                stage.done = self.job.steps_done

    def finish(self) -> Any:
        """Saves the last step. Returns the job's result, or raises KeyboardInterrupt if a signal has stopped it."""
        job = self.job
        if job.store.saved_step != job.steps_done:
            job.save_checkpoint()
        job.stop.unsaved = False
        if job.stop.agreed or job.stop.number or job.steps_done < job.steps:
            raise KeyboardInterrupt
        return None if ranks.rank() else job.finish()

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Around the whole run: handles signals, prints notices, and leaves the reports of a failure."""
        job = self.job
        try:
            with handling(job.stop.handle), printing(self._say, job.log.notices):
                try:
                    yield
                except KeyboardInterrupt:
                    self._say_how_to_go_on()
                    raise
                except (*FAILURES, RuntimeError) as error:
                    failure = self._explained(error)
                    if isinstance(failure, FAILURES) and not ranks.rank():
                        self._report(failure)
                    if failure is error:
                        raise
                    raise failure from error
        finally:
            if self._has_folder:
                job.store.release()

    def _open(self) -> Resumed | None:
        """Completes and checks the options, and takes the run's folder."""
        job = self.job
        given = job.options
        job.options, resumed = resume(given)
        if resumed is not None and job.run_name() == "unnamed":
            job.options = replace(job.options, experiment_name=given.experiment_name or resumed.folder.parents[1].name)
        if job.options.output != given.output:
            self._keep_earlier_output()
        job.options.check()
        self._choose_device()
        self._check_writes(resumed)
        if resumed is None:
            job.store.write_request(job.options)
        return resumed

    def _keep_earlier_output(self) -> None:
        """An `--output` that was inherited may hold the result of the earlier run, or of a copy of it."""
        job = self.job
        output = job.options.output
        if output is not None and not is_vacant(output):
            folder = job.store.unused("output")
            folder.mkdir()
            job.options = replace(job.options, output=folder / output.name)
            logger.info(f"{output} is left as it is. To write this run's copy there, give --output again.")

    def _choose_device(self) -> None:
        options = self.job.options
        choose_rasteriser(options.rasteriser)
        self.job.device = choose_device(options.device)

    def _check_writes(self, resumed: Resumed | None) -> None:
        job = self.job
        output = job.options.output
        inputs = [path for path in job.options.inputs() if path is not None]
        for source in inputs:
            check_not_read(job.folder / "splat.ply", source)
        if output is None:
            return
        if is_page(output):
            check_page_output(output)
        else:
            check_output(output)
        for source in inputs if resumed is None else [*inputs, resumed.folder]:
            check_not_read(output, source)
        check_replaceable(output)

    def _load(self, resumed: Resumed) -> None:
        job = self.job
        job.views = resumed.views
        if job.views.path.is_relative_to(resumed.folder) and resumed.folder != job.folder.resolve():
            job.views = replace(job.views, path=job.store.copy_in(job.views.path))
        job.check_points_kept(job.views.capture)
        was = resumed.state["poses"]
        now = job.views.poses()
        if was.keys() != now.keys() or not all(np.allclose(was[name], now[name], 1e-9, 1e-9) for name in now):
            raise InputError(f"{job.views.path}: its photos or cameras are not those of the run that is resumed")
        job.load_state_dict(resumed.state)
        steps = job.options.max_num_iterations or job.steps
        if steps < job.steps_done or job.steps_done == steps < job.steps:
            raise InputError(f"--max-num-iterations is a total, and must be above the {job.steps_done} steps done")
        job.reschedule(steps)

    def _claim(self, in_place: bool) -> None:
        """Makes the folder this run's, now that its inputs are accepted, and saves the first checkpoint."""
        job = self.job
        job.stop.unsaved = True
        if not in_place:
            job.store.claim(job.RESULTS, job.views.path)
        job.write_config()
        job.save_checkpoint()

    def _follow_first_rank(self) -> None:
        job = self.job
        job.options, folder, fresh = ranks.from_first(None)
        job.store = RunStore(folder)
        self._choose_device()
        if fresh:
            job.assist()
        job.stop.unsaved = True  # Rank 0 says when to stop.
        state = ranks.from_first(None)
        job.views = views_in(state, folder)
        job.load_state_dict(state)

    @property
    def _has_folder(self) -> bool:
        return "store" in vars(self.job)

    def _explained(self, error: Exception) -> Exception:
        job = self.job
        if isinstance(error, Diverged) and not ranks.rank():
            kept = f"The checkpoint after {job.store.saved_step or 0:,} steps is kept in {job.folder / CHECKPOINTS}"
            return Diverged(f"training has diverged by step {job.steps_done:,}: {error}. {kept}")
        if "can't allocate memory" in str(error):  # torch has no class of its own for this on a CPU.
            return MemoryError("the memory is full; try a smaller --budget or --max-pixels")
        return error

    def _report(self, failure: Exception) -> None:
        """Leaves the reports of a run without a result, unless its folder is another run's or cannot be written."""
        job = self.job
        if not isinstance(failure, InputError | Diverged):
            self._say_how_to_go_on()
        with suppress(OSError, InputError):
            if isinstance(failure, InputError):
                job.store.withdraw_request()
            job.report.facts = job.refusal_facts() | job.report.facts
            write_refusal(job.folder, job.options, job.log, job.report, str(failure))

    def _say_how_to_go_on(self) -> None:
        job = self.job
        if self._has_folder and job.store.resumable:
            when = "" if job.store.saved_step is None else f" after {job.store.saved_step} of {job.steps} steps"
            progress.say(f"Stopped{when}. To go on:\n  {resume_command(job)}")


def resume_command(job: Job) -> str:
    """The command that takes the run up again, with the flags that a resumed run does not inherit."""
    options = job.options
    words = ["--load-dir", job.folder, "--output-dir", options.output_dir]
    if options.output is not None:
        words += ["--output", options.output]
    if options.rasteriser != "auto":
        words += ["--rasteriser", options.rasteriser]
    return command("ns-train", options.METHOD, *words)
