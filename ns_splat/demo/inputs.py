"""What the demo's commands are given, and the truth that they are not."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ns_splat.demo.room import Room, facing_end, walk
from ns_splat.files.atomic import replacing
from ns_splat.files.captures import write_capture
from ns_splat.progress import track
from ns_splat.scene.blocks import in_threads
from ns_splat.scene.photo import Photo
from ns_splat.scene.similarity import Similarity

TRUTH = "truth.json"
WALKS = ("walk-1", "walk-2")
DUSK = ("dusk-west", "dusk-east")
_WALK_PHOTOS = 33
_DUSK_PHOTOS = 5


def any_frame(random: np.random.Generator) -> Similarity:
    """Turned anyhow, shifted, and scaled by up to three either way."""
    rotation = Rotation.from_quat(random.normal(size=4)).as_matrix()
    return Similarity(rotation, 5 * random.normal(size=3), 3 ** random.uniform(-1, 1))


def write_inputs(folder: Path, seed: int) -> None:
    """Captures of photos and cameras alone. All but the first are in frames of their own. The truth comes last."""
    room = Room.furnished(seed)
    random = np.random.default_rng([seed, 1])
    paths = [walk(side, _WALK_PHOTOS) for side in (-1, 1)] + [facing_end(side, _DUSK_PHOTOS) for side in (-1, 1)]
    frames = [Similarity(), *(any_frame(random) for _ in paths[1:])]
    for name, cameras, world_from_source in zip(WALKS + DUSK, paths, frames, strict=True):
        pictures = in_threads(partial(room.rgb, dusk=name in DUSK), cameras)
        photos = [
            Photo(f"{index:02d}.png", cameras[index].transformed(world_from_source.inverse()), rgb)
            for index, rgb in enumerate(track(pictures, f"Ray tracing {name}", len(cameras)))
        ]
        held_out = photos[::8] if name in WALKS else []
        write_capture(folder / name, [photo for photo in photos if photo not in held_out], held_out)
    truth = {
        "world_from_source": {name: frame.matrix.tolist() for name, frame in zip(WALKS + DUSK, frames, strict=True)},
        "instances": [
            {
                "name": thing.name,
                "world_from_object": thing.world_from_thing.matrix.tolist(),
                "bounds": thing.bounds.tolist(),
            }
            for thing in room.things
            if thing.name
        ],
    }
    with replacing(folder / TRUTH) as temporary:
        temporary.write_text(json.dumps(truth, indent=1))
