"""Steps 1 to 3 as the options ask for them."""

from collections.abc import Callable, Sequence
from functools import partial

from ns_graphreg.graph import build_graph, quick_graph
from ns_graphreg.options import MODEL_OPTIONS, GraphRegOptions
from ns_graphreg.parts import Part
from ns_graphreg.register import Layout, register
from ns_graphreg.scene_graph.nodes import SceneGraph
from ns_graphreg.scene_graph.objects import Embedder
from ns_graphreg.thresholds import PairOptions
from ns_splat import ranks
from ns_splat.scene.similarity import Similarity
from ns_splat.vision.sam import Sam


def search(
    parts: Sequence[Part],
    starts: Sequence[Similarity | None] | None,
    options: GraphRegOptions,
    models: tuple[Sam, Embedder] | None,
    lap: Callable[[str], None] = lambda stage: None,
) -> Layout:
    """Keypoints are tried first, unless the options ask for objects, as they need no model.

    `lap` is told the name of each stage as it ends.
    """
    nodes = options.ablation.nodes
    full_graph = partial(build_graph, models=models, only_objects=nodes == "objects")

    def graphs_of(some: Sequence[Part], quick: bool = False) -> list[SceneGraph]:
        lap("register")
        graphs = ranks.shared_out(some, quick_graph if quick else full_graph, "Describing splats")
        lap("graphs")
        return graphs

    quick = nodes in ("auto", "keypoints") and options.given().keys().isdisjoint(MODEL_OPTIONS)
    pair_options = PairOptions(options.rigid, options.ablation)
    layout = register(parts, graphs_of(parts, quick), starts, pair_options, graphs_of if quick and models else None)
    lap("register")
    return layout
