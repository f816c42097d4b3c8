"""Splats and runs to show, which need no training."""

import json
from dataclasses import replace

import numpy as np

from ns_splat.files.splats import write_splat
from tests import scenes

UP = np.array([0.0, 0, 1])


def on_sphere(count, seed):
    ways = np.random.default_rng(seed).normal(size=(count, 3))
    return ways / np.linalg.norm(ways, axis=1, keepdims=True)


def ball(count=1500, sky=0, seed=0):
    """A unit ball, red towards x, green towards y and blue towards z, under `sky` large grey Gaussians far away."""
    ways = on_sphere(count, seed)
    means = np.vstack([ways, 40 * on_sphere(sky, seed + 1)])
    sizes = np.concatenate([np.full(count, 2 / count**0.5), np.full(sky, 9.0)])
    colours = np.vstack([0.5 + 0.45 * ways, np.full((sky, 3), 0.3)])
    return scenes.laid(means, sizes[:, None] * np.ones(3), colours)


def shiny(gaussians):
    """With colours that depend on the view."""
    sh = gaussians.with_sh_degree(1).sh.copy()
    sh[:, :, 1:] = 0.3 * np.eye(3, dtype=np.float32)[::-1]
    return replace(gaussians, sh=sh)


def finished_run(folder, gaussians, photos):
    """What a run leaves, as far as showing needs it."""
    scenes.write_capture(folder / "capture", photos, None)
    write_splat(gaussians, folder / "splat.ply")
    (folder / "report.json").write_text(json.dumps({"splat_capture": "capture", "splat_capture_generated": False}))
    return folder


def psnr(picture, other):
    """Of two pictures in bytes."""
    return -10 * np.log10(np.mean(np.square(picture / 255 - other / 255)) + 1e-12)
