"""Step 1: a splat's scene graph. Each kind of node is cached."""

from ns_graphreg.parts import Part
from ns_graphreg.scene_graph.keypoints import find_keypoints
from ns_graphreg.scene_graph.nodes import Nodes, SceneGraph
from ns_graphreg.scene_graph.objects import Embedder, find_objects
from ns_graphreg.scene_graph.patches import find_patches
from ns_graphreg.thresholds import GRAPH, GraphOptions
from ns_splat.files.cache import cached
from ns_splat.vision.loading import fingerprint
from ns_splat.vision.sam import Sam


def quick_graph(part: Part, options: GraphOptions = GRAPH) -> SceneGraph:
    """A graph of the keypoints in the splat's renders, which are enough for most splats."""
    found = cached("keypoints", part.key, lambda: vars(find_keypoints(part.views, options)), options)
    return SceneGraph(keypoints=Nodes(**found))


def build_graph(
    part: Part, models: tuple[Sam, Embedder] | None, only_objects: bool = False, options: GraphOptions = GRAPH
) -> SceneGraph:
    """A graph of objects, keypoints and patches of surface. Without `models` it has no objects."""
    objects = Nodes.none()
    if models is not None:
        inputs = [part.key, part.gaussians.means.device.type, *(fingerprint(model.name) for model in models)]
        objects = Nodes(**cached("objects", inputs, lambda: vars(find_objects(part, *models, options)), options))
    if only_objects:
        return SceneGraph(objects)
    return SceneGraph(objects, quick_graph(part, options).keypoints, patches_of(part, options))


def patches_of(part: Part, options: GraphOptions = GRAPH) -> Nodes:
    return Nodes(**cached("patches", part.key, lambda: vars(find_patches(part.small_views, options)), options))
