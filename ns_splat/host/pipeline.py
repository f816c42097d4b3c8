"""What `ns-eval`, `ns-viewer`, `ns-render` and `ns-export` rebuild from a run."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from nerfstudio.data.scene_box import SceneBox
from nerfstudio.pipelines.base_pipeline import Pipeline, VanillaPipelineConfig
from torch import Tensor
from tyro.conf import Suppress

import shared_cuda
from ns_splat.errors import InputError
from ns_splat.files.run_folder import check_format
from ns_splat.host.console import refusing, say
from ns_splat.host.data import CaptureDataManager, CaptureDataManagerConfig
from ns_splat.host.haste import spare_garbage_searches
from ns_splat.host.lpips import MIN_SIDE, load_lpips
from ns_splat.host.model import SplatModelConfig
from ns_splat.host.outputs import guard_outputs
from ns_splat.job.log import printing
from ns_splat.scene.frame_rate import frame_rates
from ns_splat.scene.photo import Photo
from ns_splat.training import scoring
from ns_splat.training.backdrop import backdrop_of
from ns_splat.training.coverage import seen_share
from ns_splat.training.state import unpacked


@dataclass
class SplatPipelineConfig(VanillaPipelineConfig):
    _target: type = field(default_factory=lambda: SplatPipeline)
    datamanager: CaptureDataManagerConfig = field(default_factory=CaptureDataManagerConfig)
    model: SplatModelConfig = field(default_factory=SplatModelConfig)
    rasteriser: Suppress[shared_cuda.Rasteriser] = "auto"


class SplatPipeline(Pipeline):
    """Holds no Gaussians until the trainer or a checkpoint gives it some."""

    datamanager: CaptureDataManager

    def __init__(self, config: SplatPipelineConfig, device: Any, test_mode: str = "val", **_: Any) -> None:
        super().__init__()
        spare_garbage_searches()
        self.config = config
        self.world_size = 1
        self.foreign_split = False
        with refusing():
            shared_cuda.choose_rasteriser(config.rasteriser)
            # The host's commands pass any GPU that torch sees. Only the trainer's device has been checked.
            self._device = shared_cuda.choose_device(device if test_mode == "val" else "auto")
        self.datamanager = config.datamanager.setup(device=self._device, test_mode=test_mode)
        frame = config.datamanager.dataparser.frame
        box = SceneBox(frame.distance * torch.tensor([[-1.0] * 3, [1.0] * 3]))
        self._model = config.model.setup(scene_box=box, num_train_data=0, frame=frame).to(self._device)

    @refusing()
    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        if "format" not in loaded_state:
            raise InputError("the checkpoint was written by another method")
        check_format(loaded_state["format"], f"the checkpoint of step {step}")
        before = loaded_state["before"]
        gaussians = self.model.gaussians = unpacked(loaded_state["gaussians"], self._device)
        self.model.before = None if before is None else unpacked(before, self._device)
        self.foreign_split = loaded_state["foreign_split"]
        self.model.findings = loaded_state.get("findings", {})
        if gaussians.origin.any():
            say(f"Positions are relative to the origin {gaussians.origin.tolist()}.")
        guard_outputs(gaussians)

    def get_param_groups(self) -> dict[str, list[torch.nn.Parameter]]:
        return {}

    def get_training_callbacks(self, training_callback_attributes: Any) -> list[Any]:
        return []

    def get_eval_loss_dict(self, step: int) -> tuple[None, dict[str, Tensor], dict[str, float]]:
        metrics, images = self.get_eval_image_metrics_and_images(step)
        photo, rendered = images["img"].chunk(2, dim=1)
        return None, {"l1": (photo - rendered).abs().mean()}, metrics

    def get_eval_image_metrics_and_images(self, step: int) -> tuple[dict[str, float], dict[str, Tensor]]:
        photos = self.datamanager.views.held_out_photos
        photo = photos[hash((step,)) % len(photos)]
        found = scoring.score(self.model.gaussians, photo, backdrop_of(photos))
        metrics = {"psnr": found.psnr, "ssim": found.ssim, "num_rays": photo.camera.width * photo.camera.height}
        return metrics, {"img": torch.cat([self._pixels(photo), found.image], dim=1)}

    def get_average_eval_image_metrics(
        self, step: int | None = None, output_path: Path | None = None, get_std: bool = False
    ) -> dict[str, float]:
        """The figures of `ns-eval`, which passes no step, or of an evaluation during training."""
        with refusing(), printing(say, []):
            photos = self.scored_photos()
            held_out = bool(photos)
            if not held_out:
                photos = self._training_photos()
        gaussians = self.model.gaussians
        before = self.model.before
        per_photo = scoring.figures(gaussians, photos)
        if step is None:
            per_photo |= self._lpips_and_pictures(photos, output_path)
        metrics = scoring.means(per_photo)
        if get_std:
            metrics |= {f"{name}_std": statistics.pstdev(values) for name, values in per_photo.items()}
        splats = {"fps": self.model.held()}
        if before is not None:
            metrics |= {f"input_{name}": mean for name, mean in scoring.means(scoring.figures(before, photos)).items()}
            metrics["psnr_gain"] = metrics["psnr"] - metrics["input_psnr"]
            splats["input_fps"] = before
        if not held_out:
            metrics = {f"training_{name}": value for name, value in metrics.items()}
        metrics["gaussians"] = len(gaussians)
        if step is not None:
            return metrics

        metrics |= frame_rates(splats, [photo.camera for photo in photos]) | self.own_figures()
        if held_out:
            metrics["seen"] = seen_share(gaussians, photos, self.datamanager.views.train_cameras)
        if held_out and self.foreign_split:
            say(scoring.FOREIGN_SPLIT)
            metrics["may_have_seen_held_out_photos"] = True
        say(", ".join(f"{name} {value:.6g}" for name, value in metrics.items() if not name.endswith("_std")))
        return metrics

    def scored_photos(self) -> list[Photo]:
        """The photos that `ns-eval` scores the result on."""
        return self.datamanager.views.held_out_photos

    def _training_photos(self) -> list[Photo]:
        """Without held-out photos, a result can still be compared with its input."""
        if self.model.before is None:
            raise InputError("the run has no held-out photos to score: they are gone, or it had --holdout 0")
        say("No photo was held out, so the figures are of the training photos, and are named `training_`.")
        return self.datamanager.views.train_photos

    def own_figures(self) -> dict[str, float]:
        """What a method adds to `ns-eval`."""
        return {}

    def _lpips_and_pictures(self, photos: list[Photo], folder: Path | None) -> dict[str, list[float]]:
        from torchvision.utils import save_image

        large = all(min(photo.camera.width, photo.camera.height) >= MIN_SIDE for photo in photos)
        lpips = load_lpips(self._device) if large else None
        backdrop = backdrop_of(photos)
        distances = []
        for index, photo in enumerate(photos if lpips or folder else []):
            pixels = self._pixels(photo)
            image = scoring.score(self.model.gaussians, photo, backdrop).image
            if folder is not None:
                save_image(torch.cat([pixels, image], dim=1).permute(2, 0, 1), folder / f"eval_img_{index:04d}.png")
            if lpips is not None:
                kept = 1 if photo.mask is None else torch.from_numpy(photo.mask).to(self._device)[..., None]
                distances.append(lpips(image * kept, pixels * kept))
        return {"lpips": distances} if distances else {}

    def _pixels(self, photo: Photo) -> Tensor:
        return torch.from_numpy(photo.rgb).to(self._device) / 255
