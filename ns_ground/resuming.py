"""Finds the captures that a checkpoint names, for the run that resumes it."""

from __future__ import annotations

from pathlib import Path

from ns_splat import ranks
from ns_splat.job.base import Job
from ns_splat.job.checkpoints import find_checkpoint


class StoredPaths:
    """A relative path lay in the folder of the run that is resumed. The job gets one copy of each folder there."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._copies: dict[str, Path] = {}

    def located(self, stored: str) -> Path:
        job = self._job
        if Path(stored).is_absolute() or ranks.rank():
            return job.folder / stored
        checkpoint = job.options.load_checkpoint or find_checkpoint(job.options.load_dir or Path(), None)
        earlier = checkpoint.parents[1].resolve()
        if earlier == job.folder.resolve():
            return job.folder / stored
        top, *rest = Path(stored).parts
        if top not in self._copies:
            # Earlier versions left `reconstructed` behind when they moved a run to `replaced/N`.
            left_behind = earlier.parent.name == "replaced" and not (earlier / top).exists()
            self._copies[top] = job.store.copy_in((earlier.parents[1] if left_behind else earlier) / top)
        return self._copies[top].joinpath(*rest)
