"""Photos with known cameras, from `transforms.json` or a COLMAP model. Everything stays in the capture's own frame."""

from ns_splat.files.captures.capture import Capture, Shot
from ns_splat.files.captures.checking import checked
from ns_splat.files.captures.host_frames import host_frames
from ns_splat.files.captures.layout import colmap_models
from ns_splat.files.captures.orientation import cameras_as_held, up_of_shots
from ns_splat.files.captures.photos import load_photos, working_camera
from ns_splat.files.captures.reading import read_capture
from ns_splat.files.captures.triangulation import find_points
from ns_splat.files.captures.writing import write_capture

__all__ = [
    "Capture",
    "Shot",
    "cameras_as_held",
    "checked",
    "colmap_models",
    "find_points",
    "host_frames",
    "load_photos",
    "read_capture",
    "up_of_shots",
    "working_camera",
    "write_capture",
]
