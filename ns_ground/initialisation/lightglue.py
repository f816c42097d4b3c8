"""SuperPoint's keypoints, matched by LightGlue."""

import torch

from ns_ground.features.meta_image import MetaImage
from ns_ground.initialisation.matching import Matches
from ns_ground.reference import View
from ns_splat.vision.loading import loading, pretrained


class LightGlue:
    """A `Matcher`. The model's own processor prepares the pictures and reads the result."""

    def __init__(self, device: torch.device, name: str) -> None:
        with loading(name, "--match-model") as transformers:
            self.model = pretrained(transformers.LightGlueForKeypointMatching, name).to(device)
            self.processor = transformers.AutoImageProcessor.from_pretrained(name)

    @torch.no_grad()
    def __call__(self, meta: MetaImage, index: int, view: View) -> Matches:
        pair = [meta.photos[index].rgb, view.photo.rgb]
        inputs = self.processor(pair, return_tensors="pt", input_data_format="channels_last").to(self.model.device)
        (found,) = self.processor.post_process_keypoint_matching(self.model(**inputs), [[x.shape[:2] for x in pair]])
        return Matches(found["keypoints0"].numpy(force=True) + 0.5, found["keypoints1"].numpy(force=True) + 0.5)
