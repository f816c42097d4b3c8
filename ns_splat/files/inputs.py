"""Inputs are never written to."""

from pathlib import Path

from ns_splat.errors import InputError

INSTANCED = "scene.instgs"
"""Beside the `splat.ply` of a run that has instances."""
RUN_CONFIGS = (".yml", ".yaml")


def check_not_read(written: Path, source: Path) -> None:
    """Refuses a file that is `source`, or is a result in the run that `source` names."""
    folder = source.parent if source.name == "meta.json" or source.suffix.lower() in RUN_CONFIGS else source
    read = (source, folder, folder / "splat.ply", folder / INSTANCED)
    if written.exists() and any(path.exists() and path.samefile(written) for path in read):
        raise InputError(f"{written}: it is an input, and inputs are never overwritten")
