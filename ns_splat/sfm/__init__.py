"""Structure from motion: cameras for plain photos or a video, and better ones for rough poses, by pycolmap."""

from ns_splat.sfm.posing import NotPosed, is_unposed, pose
from ns_splat.sfm.refining import refine
from ns_splat.sfm.summary import carry_posing, report_posing

__all__ = ["NotPosed", "carry_posing", "is_unposed", "pose", "refine", "report_posing"]
