"""What a path that is given as a splat stands for. Inputs are never written to."""

from pathlib import Path

from ns_splat.errors import InputError
from ns_splat.files.splats import read_geodetic_origin, sog_index

INSTANCED = "scene.instgs"
"""Beside the `splat.ply` of a run that has instances."""
RUN_CONFIGS = (".yml", ".yaml")


def may_be_run(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in RUN_CONFIGS


def run_of(path: Path) -> Path:
    """The folder of a run that is named by its `config.yml`. Any other path is returned as it is."""
    return path.parent if path.suffix.lower() in RUN_CONFIGS and path.is_file() else path


def geodetic_origin_of(path: Path) -> tuple[float, float, float] | None:
    """The latitude, longitude and altitude of the zero of a splat file or a run, if it states them."""
    file = run_of(path) / "splat.ply" if may_be_run(path) else path
    return read_geodetic_origin(file) if file.is_file() else None


def location_of(path: Path) -> tuple[float, float, float]:
    """The place that `--keep-location` asks for. Raises InputError if the input states none."""
    if (place := geodetic_origin_of(path)) is None:
        raise InputError(f"{path}: --keep-location needs a run or a PLY that was placed by GPS, and this is none")
    return place


def check_not_read(written: Path, source: Path) -> None:
    """Refuses a file that is `source`, or is a result in the run that `source` names."""
    index = sog_index(source)
    folder = index.parent if index else run_of(source)
    read = (source, folder, folder / "splat.ply", folder / INSTANCED)
    if written.exists() and any(path.exists() and path.samefile(written) for path in read):
        raise InputError(f"{written}: it is an input, and inputs are never overwritten")
