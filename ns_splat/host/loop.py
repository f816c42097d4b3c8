"""What every method's `ns-train` does around its steps: stopping, checkpoints and results."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nerfstudio.engine.callbacks import TrainingCallback, TrainingCallbackLocation
from nerfstudio.utils import writer

from ns_splat import ranks
from ns_splat.files.runs import capture_facts
from ns_splat.host import results
from ns_splat.host.console import fail
from ns_splat.host.starting import StartingTrainer


class MethodTrainer(StartingTrainer):
    """A method supplies `begin`, `resume` and the host's `train_iteration`, and may override the other hooks."""

    def conclude(self) -> None:
        """May replace the model's Gaussians and add to `account`, once the steps are done and before the writing.

        Only rank 0 calls it.
        """

    def splat_capture(self) -> tuple[Path | None, bool]:
        """The capture that shows the result, for runs that start from it, and whether that is generated."""
        return self.config.data, self.generated

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Lets the viewer draw during a long stage of `train_iteration` that changes no Gaussians in place."""
        self.train_lock.release()
        try:
            yield
        finally:
            self.train_lock.acquire()

    def stop_if_asked(self) -> None:
        """For a long stage of `train_iteration`, where all that it has done is in a checkpoint."""
        self._decide_on_stopping()
        if self.stop.agreed:
            raise KeyboardInterrupt

    def train(self) -> None:
        total = self.course.steps
        self.config.max_num_iterations = total - self.course.step  # The host counts from where it resumes.
        try:
            with self._reporting_refusals():
                self._decide_on_stopping()
                if ranks.rank():
                    return self._follow()
                after = TrainingCallback([TrainingCallbackLocation.AFTER_TRAIN_ITERATION], self._after_step)
                self.callbacks.append(after)
                self._after_train() if self.stop.agreed else super().train()
        finally:
            self.config.max_num_iterations = total
        if not self.config.viewer.quit_on_train_completion:
            self._train_complete_viewer()

    def _follow(self) -> None:
        for step in range(self.course.step, self.course.steps):
            if self.stop_training:
                break
            with self.train_lock:
                self.train_iteration(step)
            self._decide_on_stopping()

    def _after_step(self, step: int) -> None:
        self._decide_on_stopping()
        if self.keeper.clock.due:
            self.save_checkpoint()

    def _decide_on_stopping(self) -> None:
        self.stop.agreed = ranks.largest(self.stop.number)
        self.stop_training |= bool(self.stop.agreed) or self.course.step >= self.course.steps

    def save_checkpoint(self, step: int = 0) -> None:
        if not ranks.rank() and self.is_sound():
            self.keeper.save(self._state(), self.course.step)

    def _after_train(self) -> None:
        self.training_state = "completed"
        if self.course.step > self._start_step:  # The host's log fails without a step.
            writer.write_out_storage()
        self._save_if_new()
        self.stop.unsaved = False
        if self.stop.agreed or self.stop.number or self.course.step < self.course.steps:
            raise KeyboardInterrupt
        if type(self).conclude is not MethodTrainer.conclude:
            self.conclude()
            self.keeper.save(self._state(), self.course.step)
        self.account.facts |= {"format": self.config.format} | capture_facts(self.base_dir, *self.splat_capture())
        results.write_results(self.config, self.pipeline, self.journal, self.course.steps, self.account)
        if self.account.failures:
            fail(" ".join(self.account.failures))
