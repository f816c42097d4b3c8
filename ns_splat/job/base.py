"""The interface that every method implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from ns_splat import ranks, sfm
from ns_splat.errors import InputError
from ns_splat.files.atomic import replacing
from ns_splat.files.captures import Capture, checked, read_capture, write_capture
from ns_splat.files.inputs import check_not_read, geodetic_origin_of
from ns_splat.files.run_folder import FORMAT
from ns_splat.files.runs import capture_facts
from ns_splat.job.log import RunLog
from ns_splat.job.options import Options
from ns_splat.job.results import Result, write_results
from ns_splat.job.stopping import Stop
from ns_splat.job.store import RunStore, describe
from ns_splat.job.views import HOLDOUT, Views
from ns_splat.report import Report
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import InstancedScene
from ns_splat.scene.photo import Photo
from ns_splat.scene.viewing import viewing_distance
from ns_splat.training.defaults import allowance
from ns_splat.training.state import packed, unpacked


class StepFigures(NamedTuple):
    """What a step gives to nerfstudio's loggers. Tensors stay on their device until they are logged."""

    loss: Tensor
    losses: dict[str, Tensor]
    metrics: dict[str, Any]


class Job(ABC):
    """One run of a method: `prepare` or `load_state_dict`, then `step` until `steps` are done, then `finish`.

    Of several processes, only rank 0 prepares and finishes. The others load its first state, and all take the steps.
    """

    RESULTS: ClassVar[tuple[str, ...]] = ()
    """The files and folders that the method writes beside `splat.ply`. They may be glob patterns."""

    device: torch.device
    views: Views
    given_capture: Capture
    """What `open_capture` has read, before it refined any cameras."""
    splat: Gaussians[Tensor] | InstancedScene[Tensor]
    """The scene as it stands: what the viewer shows, and in the end the result."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.log = RunLog()
        self.report = Report()
        self.stop = Stop()
        self.before: Gaussians[Tensor] | None = None
        """The splat that the result is compared with."""
        self.findings: dict[str, Any] = {}
        """Tensors and plain values that checkpoints keep for `ns-eval` and the method's panel."""
        self.foreign_split = False
        """Whether an input may have been trained on the photos that are held out here."""
        self.host_settings: dict[str, Any] = {}
        """nerfstudio's own settings, which `ns-train` keeps in `config.yml` beside the options."""
        self.unlocked: Callable[[], AbstractContextManager[Any]] = nullcontext
        """Lets the viewer draw during a long part of `step` that changes no Gaussians in place."""

    # What a method supplies.

    @abstractmethod
    def prepare(self) -> None:
        """Reads the inputs, and sets `views` and `splat`. A resumed run skips this."""

    def assist(self) -> None:  # noqa: B027
        """What the other ranks do during `prepare`: the same calls to `ranks`, and no writing."""

    @property
    @abstractmethod
    def steps(self) -> int:
        """The total number of steps."""

    @property
    @abstractmethod
    def steps_done(self) -> int: ...

    @abstractmethod
    def step(self) -> StepFigures: ...

    @abstractmethod
    def reschedule(self, steps: int) -> None:
        """Fits what remains of a resumed run into a new total."""

    def shown(self) -> Any:
        """What the method's nerfstudio model is handed after each step."""
        return self.splat

    def is_sound(self) -> bool:
        """Whether this step's state is worth a checkpoint. May raise `Diverged`."""
        return True

    def state_dict(self) -> dict[str, Any]:
        """A checkpoint, of tensors and plain values. nerfstudio's commands read only `step` and `pipeline`."""
        return {
            **describe(self.options),
            "step": max(0, self.steps_done - 1),
            "views": self.views.plain(self.folder),
            "poses": self.views.poses(),
            "journal": self.log.state_dict(),
            "pipeline": {
                "format": FORMAT,
                "gaussians": packed(self.background),
                "before": None if self.before is None else packed(self.before),
                "findings": self.findings,
                "foreign_split": self.foreign_split,
            },
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes up a checkpoint. The runner has set `views` from it already."""
        self.log.load_state_dict(state["journal"])
        scene = state["pipeline"]
        self.splat = unpacked(scene["gaussians"], self.device)
        self.before = None if scene["before"] is None else unpacked(scene["before"], self.device)
        self.findings = scene.get("findings", {})
        self.foreign_split = scene["foreign_split"]

    def finish(self) -> Result:
        """Writes the result and the reports. A method first draws its own conclusions, and fills in `report`."""
        self.write_config()
        self.save_checkpoint()
        facts = self.report.facts
        capture, generated = self.splat_capture()
        facts |= capture_facts(self.folder, capture, generated)
        if capture == self.views.path:
            facts["left_out_photos"] = self.views.left_out_names
        first_input = next(iter(self.options.inputs()), None)  # The result is in its frame.
        facts["geodetic_origin"] = first_input and geodetic_origin_of(first_input)
        sfm.report_posing(self.report, capture, self.folder)
        facts |= {"steps": self.steps, "device": str(self.device), "foreign_split": self.foreign_split}
        return write_results(self.folder, self.options, self.splat, self.before, self.views, self.log, self.report)

    def run_name(self) -> str:
        """The default for `--experiment-name`."""
        return name_of(self.options.data)

    def refusal_facts(self) -> dict[str, Any]:
        """The method's own keys of `report.json`, for a run that ends without a result."""
        return {}

    def splat_capture(self) -> tuple[Path | None, bool]:
        """The capture that shows the result, for runs that start from it, and whether it is generated."""
        return self.views.path, self.views.generated

    # What a method can call.

    @cached_property
    def store(self) -> RunStore:
        parent = self.options.output_dir / (self.options.experiment_name or self.run_name()) / self.options.METHOD
        return RunStore.take(parent, self.options.timestamp)

    @property
    def folder(self) -> Path:
        return self.store.folder

    @property
    def background(self) -> Gaussians[Tensor]:
        """The Gaussians of `splat` that belong to no template."""
        return self.splat.background if isinstance(self.splat, InstancedScene) else self.splat

    @cached_property
    def frame(self) -> dict[str, Any]:
        """Where the scene lies and how far away its cameras are, for the viewer's frame."""
        distance = viewing_distance(self.background, self.views.train_cameras)
        return {"origin": self.background.origin.tolist(), "viewing_distance": distance}

    def open_capture(
        self,
        path: Path | None,
        holdout: int | None = None,
        held_out: Sequence[str] | None = None,
        left_out: Sequence[str] | None = None,
    ) -> Views:
        """The user's capture. Plain photos or a video are posed first, into the run's folder.

        Unless `holdout` or the `held_out` names are given, `--holdout` splits it. It is checked against its photos,
        and rough cameras are refined into the run's folder, unless `left_out` tells what an earlier run's check found.
        """
        if path is None:
            raise InputError("no capture was given; name one with --data")
        if sfm.is_unposed(path):
            source = path
            path = self.store.unused("capture")
            sfm.pose(source, path, self.options.seed)
            self.log.lap("pose")
            left_out = ()
        views = self._views_of(path, holdout, held_out=held_out, left_out=left_out)
        self.given_capture = views.capture
        self.check_points_kept(views.capture)
        return self._refined(views) if left_out is None and not self.options.keep_cameras else views

    def check_points_kept(self, capture: Capture) -> None:
        """Refuses an `--output` that names the capture's seed points."""
        if self.options.output is not None and capture.points_file is not None:
            check_not_read(self.options.output, capture.points_file)

    def keep_views(self, training: Sequence[Photo], held_out: Sequence[Photo], generated: bool = True) -> Views:
        """Writes the pictures into the run's folder, as a capture of its own."""
        folder = self.store.unused("views")
        with replacing(folder) as temporary:
            write_capture(temporary, training, held_out)
        return self._views_of(folder, 0 if self.options.holdout == 0 else HOLDOUT, generated=generated)

    def save_checkpoint(self) -> None:
        """Saves the state, unless training has just taken a bad step and has more to take."""
        if not ranks.rank() and (self.is_sound() or self.steps_done >= self.steps):
            self.store.save(self.state_dict(), self.steps_done, self.options.save_only_latest_checkpoint)

    def write_config(self) -> None:
        views = self.views.plain(self.folder)
        self.store.write_config(self.options, views=views, frame=self.frame, **self.host_settings)

    def stop_if_asked(self) -> None:
        """Raises KeyboardInterrupt on all ranks if one has had a signal. Call it just after a checkpoint."""
        if self.stop.agree():
            raise KeyboardInterrupt

    def _refined(self, views: Views) -> Views:
        """The views of a copy with better cameras in the run's folder, if any can be found."""
        folder = self.store.unused("capture")
        if not sfm.refine(views.capture, folder):
            return views
        sfm.carry_posing(views.path, folder)
        misplaced = checked(read_capture(folder)).unused_names  # A wrong pose does not stand out among rough ones.
        self.log.lap("refine")
        return replace(views, path=folder, left_out=[*views.left_out_names, *misplaced])

    def _views_of(self, path: Path, holdout: int | None, **more: Any) -> Views:
        options = self.options
        if holdout is None:
            holdout = HOLDOUT if options.holdout is None else options.holdout
        max_pixels = options.max_pixels or allowance(self.device).max_pixels
        return Views(path, holdout, max_pixels, options.camera_res_scale_factor, **more)


def name_of(capture: Path | None) -> str:
    """What nerfstudio would name a run on this capture. A video gives its own name, and not its folder's."""
    if capture is None:
        return "unnamed"
    return (capture.parent if capture.suffix == ".json" else capture).stem
