"""Structure from motion: cameras for a folder of plain photos or for a video, by pycolmap."""

from ns_splat.sfm.posing import NotPosed, is_unposed, pose
from ns_splat.sfm.summary import report_posing

__all__ = ["NotPosed", "is_unposed", "pose", "report_posing"]
