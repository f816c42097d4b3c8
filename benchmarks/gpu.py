"""Times training steps and rendering beside gsplat, on one scene in one run: python -m benchmarks.gpu

Our step is the one that `ns-train splat` takes. gsplat's is splatfacto's, without nerfstudio around it. Neither
densifies. Times are wall time, with the host's share, and memory is the most that torch had allocated.
"""

from __future__ import annotations

import argparse
import gc
import json
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.gpu_scene import generated_gaussians, ring_of_cameras
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.photo import Photo
from ns_splat.scene.rendering import as_bytes, render, view_of
from ns_splat.training.fit import Fit
from ns_splat.training.recipe import CONTINUE
from ns_splat.training.targets import Targets
from shared_cuda import choose_rasteriser, nearest
from shared_cuda.gsplat_build import load_gsplat_kernels
from shared_cuda.projection import REACH

_PROGRESS = 0.5  # through the recipe
_NEIGHBOURS = 20
Work = Callable[[int], Any]


@dataclass(frozen=True)
class Bench:
    scene: Gaussians[Tensor]
    photos: Sequence[Photo]
    device: torch.device
    rounds: int

    def gaussians(self) -> Gaussians[Tensor]:
        return self.scene.map(lambda tensor: tensor.to(self.device, copy=True))

    def measure(self, prepare: Callable[[Bench], Work]) -> dict[str, float]:
        """Each round takes every photo once. The first round warms up."""
        on_gpu = self.device.type == "cuda"
        gc.collect()
        work = prepare(self)
        if on_gpu:
            torch.cuda.reset_peak_memory_stats()
        times = []
        for lap in range(self.rounds + 1):
            start = time.perf_counter()
            for index in range(len(self.photos)):
                work(lap * len(self.photos) + index)
            if on_gpu:
                torch.cuda.synchronize()
            times.append(1000 * (time.perf_counter() - start) / len(self.photos))
        figures = {"ms": statistics.median(times[1:]), "spread ms": max(times[1:]) - min(times[1:])}
        return {**figures, "peak MB": torch.cuda.max_memory_allocated() / 1e6} if on_gpu else figures


def our_step(bench: Bench) -> Work:
    fit = Fit(bench.gaussians(), Targets(bench.photos, bench.device, 0), CONTINUE, len(bench.scene))
    return lambda step: fit.step(step, _PROGRESS, _PROGRESS).loss


def our_render(bench: Bench) -> Work:
    gaussians = bench.gaussians()
    return lambda step: render(gaussians, bench.photos[step % len(bench.photos)].camera).image


def our_neighbours(bench: Bench) -> Work:
    means = bench.scene.means.to(bench.device)
    return lambda _: nearest(means, means, _NEIGHBOURS)


def _gsplat_drawer(bench: Bench) -> Callable[..., Tensor]:
    """Takes a photo's index, and activated parameters in gsplat's order."""
    import gsplat

    cameras = [photo.camera for photo in bench.photos]
    poses = [torch.cat([view_of(bench.scene, camera).camera_from_world, torch.eye(4)[3:]]) for camera in cameras]
    first = cameras[0]
    stacked = torch.stack(poses)[:, None].to(bench.device)
    lens = stacked.new_tensor([[[first.fx, 0, first.cx], [0, first.fy, first.cy], [0, 0, 1]]])

    def draw(index: int, *tensors: Tensor, absgrad: bool = False) -> Tensor:
        view = (stacked[index], lens, first.width, first.height)
        return gsplat.rasterization(*tensors, *view, sh_degree=3, packed=False, absgrad=absgrad)[0][0]

    return draw


def gsplat_render(bench: Bench) -> Work:
    """At its best: the activations and the layout of the harmonics are prepared once."""
    g = bench.gaussians()
    draw = _gsplat_drawer(bench)
    tensors = (g.means, g.wxyz, g.log_scales.exp(), g.logit_opacities.sigmoid(), g.sh.mT.contiguous())
    return lambda step: draw(step % len(bench.photos), *tensors)


def gsplat_step(bench: Bench) -> Work:
    from pytorch_msssim import SSIM

    g = bench.gaussians()
    draw = _gsplat_drawer(bench)
    parts = (g.means, g.wxyz, g.log_scales, g.logit_opacities, g.sh.mT[:, :1], g.sh.mT[:, 1:])
    means, wxyz, log_scales, logits, base, rest = leaves = [part.contiguous().requires_grad_() for part in parts]
    rates, leading = CONTINUE.rates(_PROGRESS, viewing_distance=5.0)
    steps = [*(rates[name] for name in ("means", "wxyz", "log_scales", "logit_opacities")), leading["sh"], rates["sh"]]
    optimisers = [torch.optim.Adam([leaf], rate, eps=1e-15) for leaf, rate in zip(leaves, steps, strict=True)]
    targets = Targets(bench.photos, bench.device, 0)
    ssim = SSIM(data_range=1.0, channel=3)
    ssim.win = ssim.win.to(bench.device)

    def step(number: int) -> Tensor:
        index = targets.index_at(number)
        sh = torch.cat([base, rest], dim=1)
        image = draw(index, means, wxyz, log_scales.exp(), logits.sigmoid(), sh, absgrad=True).clamp(0, 1)
        target = targets.get(index).rgb / 255
        similarity = ssim(target.permute(2, 0, 1)[None], image.permute(2, 0, 1)[None])
        loss = 0.8 * (target - image).abs().mean() + 0.2 * (1 - similarity)
        loss.backward()
        for optimiser in optimisers:
            optimiser.step()
            optimiser.zero_grad()
        return loss.detach()

    return step


def prepared(count: int, width: int, height: int, views: int, rounds: int, device: torch.device) -> Bench:
    """The photos show the scene with other colours, so there is something to learn."""
    scene = generated_gaussians(count, device)
    truth = scene.map(lambda tensor: tensor.to(device, copy=True))
    truth.sh.mul_(0.8)
    cameras = ring_of_cameras(views, width, height)
    pictures = [as_bytes(render(truth, camera).image) for camera in cameras]
    photos = [Photo(str(i), camera, rgb) for i, (camera, rgb) in enumerate(zip(cameras, pictures, strict=True))]
    return Bench(scene, photos, device, rounds)


def figures_of(bench: Bench, with_gsplat: bool) -> dict[str, Any]:
    drawn = (render(bench.gaussians(), bench.photos[0].camera).footprints[:, REACH] > 0).float().mean().item()
    figures: dict[str, Any] = {"share drawn": drawn, f"{_NEIGHBOURS} neighbours": bench.measure(our_neighbours)}
    for job, ours, theirs in (("step", our_step, gsplat_step), ("render", our_render, gsplat_render)):
        figures[f"our {job}"] = bench.measure(ours)
        if with_gsplat:
            figures[f"gsplat's {job}"] = bench.measure(theirs)
            figures[f"{job} speed-up"] = figures[f"gsplat's {job}"]["ms"] / figures[f"our {job}"]["ms"]
    if with_gsplat:
        error = (our_render(bench)(0) - gsplat_render(bench)(0)).square().mean()
        figures["PSNR between the renders"] = -10 * error.clamp_min(1e-20).log10().item()
    return figures


def kernel_table(bench: Bench) -> str:
    """Where the time of our step goes."""
    work = our_step(bench)
    work(0)
    with torch.profiler.profile() as profile:
        for step in range(len(bench.photos)):
            work(step).item()
    return profile.key_averages().table(sort_by="self_device_time_total", row_limit=20, max_name_column_width=60)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1_000_000, 3_000_000])
    parser.add_argument("--size", type=int, nargs=2, default=[1920, 1080], metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--views", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--without-gsplat", action="store_true")
    parser.add_argument("--profile", type=Path, help="a file for the time of each kernel in our last scene's step")
    parser.add_argument("--output", type=Path, help="a file for the figures, as JSON")
    options = parser.parse_args(arguments)

    choose_rasteriser("native")
    name = torch.cuda.get_device_name() if options.device.type == "cuda" else "CPU"
    report: dict[str, Any] = {"device": name, "torch": torch.__version__, "size": options.size}
    if not options.without_gsplat:
        import gsplat

        load_gsplat_kernels()
        report["gsplat"] = gsplat.__version__
    print(report)
    for count in options.counts:
        bench = prepared(count, options.size[0], options.size[1], options.views, options.rounds, options.device)
        report[str(count)] = figures_of(bench, not options.without_gsplat)
        print(f"{count:,} Gaussians")
        for label, value in report[str(count)].items():
            parts = value if isinstance(value, dict) else {"": value}
            print(f"  {label:26}", *(f"{number:9.2f} {unit}" for unit, number in parts.items()), flush=True)
        if options.output:
            options.output.write_text(json.dumps(report, indent=2))
    if options.profile:
        options.profile.write_text(kernel_table(bench))


if __name__ == "__main__":
    main()
