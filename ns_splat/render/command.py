"""`ns-splat render`. Nothing heavy is imported until it runs."""

from dataclasses import dataclass

from ns_splat.render.options import RenderOptions


@dataclass(frozen=True)
class Render(RenderOptions):
    """Render a splat as a picture, a video or an orthophoto."""

    def run(self) -> None:
        from ns_splat.render.job import render_to_file

        render_to_file(self)
