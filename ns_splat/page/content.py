"""What a page holds of a scene: SOG files, the instances' poses and offsets, and the views.

All of it is in the page's own frame, which has y up and the first view's pivot at zero. That frame keeps nothing of
the scene's position, heading or units, and so nothing of its place on earth. Photos are named without their
folders, which are often named after that place.
"""

from __future__ import annotations

import base64
import gzip
import json
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from ns_splat.files.posed_scene import PosedScene
from ns_splat.files.splats import packing, write_splat
from ns_splat.scene import harmonics
from ns_splat.scene.gaussians import Gaussians
from ns_splat.scene.instanced import COLOUR, POSITION, Template
from ns_splat.scene.overview import Viewpoint
from ns_splat.scene.similarity import Similarity

_DISTANCE = 10.0  # from the first view to its pivot. The engine keeps sizes as half floats, which suit this scale.


def page_from_world(view: Viewpoint) -> Similarity:
    """The frame in which the view's pivot is zero, up is y, and its eye lies towards z."""
    right = np.cross(view.up, view.eye - view.pivot)
    right /= np.linalg.norm(right)
    rotation = np.stack([right, view.up, np.cross(right, view.up)])
    return Similarity(rotation, scale=_DISTANCE / view.distance) @ Similarity(translation=-view.pivot)


def content_of(posed: PosedScene) -> dict[str, Any]:
    """As JSON, for `scene.js` and `page.js`."""
    first = posed.first_view()
    frame = page_from_world(first)
    background = posed.scene.background
    parts = [_template(template, frame, background.antialiased) for template in posed.scene.templates]
    if len(background):
        sog, part_from_sog = _sog(background.transformed(frame).with_origin(np.zeros(3)))
        parts.append({"sog": sog, "instances": [_pose(part_from_sog)]})
    photos = [{"name": name.rpartition("/")[2], **_view(view, frame)} for name, view in posed.photo_views().items()]
    return {"parts": parts, "first": _view(first, frame), "photos": photos}


def as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _view(view: Viewpoint, frame: Similarity) -> dict[str, Any]:
    eye, pivot = frame.apply([view.eye, view.pivot]).round(5).tolist()
    return {"eye": eye, "pivot": pivot, "fov": round(view.fov, 5), "widest": round(view.widest, 5)}


def _pose(pose: Similarity) -> dict[str, Any]:
    xyzw = Rotation.from_matrix(pose.rotation).as_quat()
    return {"position": pose.translation.tolist(), "rotation": xyzw.tolist(), "scale": pose.scale}


def _sog(gaussians: Gaussians[np.ndarray]) -> tuple[str, Similarity]:
    """The file as text, and the shift that puts it back where the writer has centred it to keep its detail."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "part.sog")
        write_splat(gaussians, path)
        with zipfile.ZipFile(path) as archive:
            origin = json.loads(archive.read("meta.json")).get("ns_splat_origin", [0.0, 0.0, 0.0])
        return as_text(path.read_bytes()), Similarity(translation=np.array(origin))


def _template(template: Template, frame: Similarity, antialiased: bool) -> dict[str, Any]:
    """The template once, turned and scaled as its first instance is, and what each instance differs by."""
    first = frame @ template.placements[0]
    part_from_template = Similarity(first.rotation, scale=first.scale)
    shared = template.gaussians().transformed(part_from_template).with_origin(np.zeros(3))
    order = packing.spatial_order(shared.means)  # A SOG's rows are in this order.
    sog, part_from_sog = _sog(replace(shared, antialiased=antialiased))
    instances = []
    for index, placement in enumerate(template.placements):
        pose = frame @ placement @ part_from_template.inverse()
        offsets = template.offsets[index].decoded().T[order]
        moves = pose.scale * part_from_template.apply(offsets[:, POSITION]) @ pose.rotation.T
        opacities = packing.opacities(template.gaussians(index).logit_opacities[order])
        instances.append(_pose(pose @ part_from_sog) | _offsets(moves, harmonics.DC * offsets[:, COLOUR], opacities))
    return {"sog": sog, "instances": instances}


def _offsets(moves: np.ndarray, tints: np.ndarray, opacities: np.ndarray) -> dict[str, Any]:
    """Seven planes of bytes: a move in the page's frame and a change of colour, each about 128, and the opacity."""
    steps = [float(np.abs(values).max()) / 127 or 1.0 for values in (moves, tints)]
    planes = np.vstack([moves.T / steps[0] + 128, tints.T / steps[1] + 128, 255 * opacities])
    return {"steps": steps, "offsets": as_text(gzip.compress(packing.rounded(planes).tobytes(), mtime=0))}
