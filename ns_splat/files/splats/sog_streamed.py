"""Reads a streamed SOG: `lod-meta.json`, whose tree cuts each level of detail out of ordinary SOGs."""

import json
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

from ns_splat.errors import InputError
from ns_splat.files.refusal import blaming, parsing
from ns_splat.files.splats import sog
from ns_splat.files.splats.limits import MAX_GLTF_JSON_BYTES, check_count
from ns_splat.scene.blocks import joined
from ns_splat.scene.gaussians import Gaussians

logger = logging.getLogger(__name__)


def read(path: Path) -> Gaussians[np.ndarray]:
    """The finest level, with the environment if there is one."""
    if path.stat().st_size > MAX_GLTF_JSON_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_GLTF_JSON_BYTES:,} bytes")
    with parsing("it"):
        meta = json.loads(path.read_bytes())
        if meta.get("version", 1) != 1:
            raise InputError(f"streamed SOG version {meta['version']} is not supported, only 1")
        counts: dict[str, int] = defaultdict(int)
        nodes = [meta["tree"]]
        while nodes:
            node = nodes.pop()
            nodes += reversed(node.get("children", []))
            if finest := node.get("lods", {}).get("0"):
                counts[meta["filenames"][finest["file"]]] += finest["count"]
        check_count(sum(counts.values()))
        # Each file holds one level, so the runs that the leaves cut from it make up all of it.
        parts = [_part(path, name) for name in [*counts, *filter(None, [meta.get("environment")])]]
    for (name, count), part in zip(counts.items(), parts, strict=False):
        if len(part) != count:
            raise InputError(f"it lists {count:,} Gaussians in {name}, which holds {len(part):,}")
    if meta.get("lodLevels", 1) != 1:
        logger.info(f"{path}: the finest of its {meta['lodLevels']} levels of detail is read")
    return joined(parts)


def _part(index: Path, name: str) -> Gaussians[np.ndarray]:
    if Path(name).is_absolute() or ".." in Path(name).parts or not (index.parent / name).is_file():
        raise InputError(f"its part {name[:80]!r} is not a file in its own folder")
    with blaming(name, InputError):
        return sog.read(index.parent / name)
