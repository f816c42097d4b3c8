"""A capture as nerfstudio's data manager. Nothing is read before it is asked for, so exports need no capture."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nerfstudio.data.datamanagers.base_datamanager import VanillaDataManager
from nerfstudio.data.datamanagers.full_images_datamanager import FullImageDatamanagerConfig
from nerfstudio.data.dataparsers.base_dataparser import DataParserConfig, DataparserOutputs
from nerfstudio.data.datasets.base_dataset import InputDataset
from nerfstudio.data.utils.dataloaders import FixedIndicesEvalDataloader
from tyro.conf import Suppress

from ns_splat.files.captures import Shot, load_photos, working_camera
from ns_splat.host.callers import variable_of
from ns_splat.host.console import refusing, say
from ns_splat.host.frame import HostFrame
from ns_splat.host.viewer import startup
from ns_splat.job.views import Views
from ns_splat.scene.photo import Photo


@dataclass
class CaptureConfig(DataParserConfig):
    """How the job split and sized its photos, for the commands that open the run later."""

    holdout: int = 8
    held_out: Sequence[str] | None = None
    left_out: Sequence[str] | None = ()
    max_pixels: int = 0
    downscale_factor: float | None = None
    """Set by `ns-render dataset`."""
    frame: HostFrame = field(default_factory=HostFrame)
    run: Path = Path()


@dataclass
class CaptureDataManagerConfig(FullImageDatamanagerConfig):
    _target: type = field(default_factory=lambda: CaptureDataManager)
    dataparser: Suppress[CaptureConfig] = field(default_factory=CaptureConfig)
    # The host's options that do nothing here are not offered.
    masks_on_gpu: Suppress[bool] = False
    images_on_gpu: Suppress[bool] = False
    eval_num_images_to_sample_from: Suppress[int] = -1
    eval_num_times_to_repeat_images: Suppress[int] = -1
    eval_image_indices: Suppress[None] = None
    cache_images: Suppress[str] = "gpu"
    cache_images_type: Suppress[str] = "uint8"
    max_thread_workers: Suppress[None] = None
    train_cameras_sampling_strategy: Suppress[str] = "random"
    train_cameras_sampling_seed: Suppress[int] = 0
    fps_reset_every: Suppress[int] = 0


class PhotoSet(InputDataset):
    """Shots at their working size, undistorted."""

    def __init__(self, shots: Sequence[Shot], max_pixels: int, frame: HostFrame, photos: list[Photo] | None) -> None:
        host_from_world = frame.host_from_world
        outputs = DataparserOutputs(
            [shot.path for shot in shots],
            frame.to_host([working_camera(shot, max_pixels) for shot in shots]),
            dataparser_transform=torch.from_numpy(host_from_world.matrix[:3] / frame.scale),
            dataparser_scale=frame.scale,
        )
        super().__init__(outputs)
        self._shots = shots
        self._max_pixels = max_pixels
        self._photos = photos

    def get_numpy_image(self, image_idx: int) -> np.ndarray:
        if self._photos is not None:
            return self._photos[image_idx].rgb
        with refusing():
            return load_photos([self._shots[image_idx]], self._max_pixels)[0].rgb


class CaptureDataManager(VanillaDataManager):
    """`ns-render spiral` asks for this base class, though none of it is used."""

    config: CaptureDataManagerConfig

    def __init__(self, config: CaptureDataManagerConfig, device: Any, test_mode: str = "val", **_: Any) -> None:
        torch.nn.Module.__init__(self)
        self.config = config
        self.device = device
        self.test_mode = test_mode
        self.world_size = 1

    @property
    def includes_time(self) -> bool:
        """The viewer asks this just before it starts its server, and asks nothing else of a method by then."""
        viewer = variable_of("Viewer.__init__", "self")
        if viewer is not None and not hasattr(viewer, "viser_server"):
            startup.begin()
        return False

    def __dir__(self) -> list[str]:
        """The viewer reads whatever is listed here, and a property may read the capture."""
        return [name for name in super().__dir__() if not isinstance(getattr(type(self), name, None), property)]

    @cached_property
    def views(self) -> Views:
        """The run's photos. During training they are the job's own."""
        parser = self.config.dataparser
        scale = self.config.camera_res_scale_factor / (parser.downscale_factor or 1)
        path = self.config.data
        return Views(path, parser.holdout, parser.max_pixels, scale, held_out=parser.held_out, left_out=parser.left_out)

    @cached_property
    def train_dataset(self) -> PhotoSet:
        with refusing():
            loaded = vars(self.views).get("train_photos")
            return PhotoSet(self.views.train_shots, self.views.pixels, self.config.dataparser.frame, loaded)

    @cached_property
    def eval_dataset(self) -> PhotoSet | None:
        with refusing():
            if self.views.held_out_shots:
                return PhotoSet(self.views.held_out_shots, self.views.pixels, self.config.dataparser.frame, None)
        if self.test_mode == "val":
            return None
        say("This run held no photo out, so the training photos stand in for those.")
        return self.train_dataset

    @cached_property
    def train_dataparser_outputs(self) -> DataparserOutputs:
        return self.train_dataset._dataparser_outputs

    @cached_property
    def eval_dataloader(self) -> FixedIndicesEvalDataloader:
        return FixedIndicesEvalDataloader(self.eval_dataset, device=self.device)

    def get_train_rays_per_batch(self) -> int:
        camera = self.views.train_cameras[0]
        return camera.width * camera.height

    def get_datapath(self) -> Path:
        """Where the viewer saves camera paths: in the run, as the capture is never written to."""
        return self.config.dataparser.run
