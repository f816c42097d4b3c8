"""The PlayCanvas engine, which the build fetches into the wheel (see `cmake/fetch_page_library.py`)."""

from importlib.metadata import distribution
from pathlib import Path

from ns_splat.errors import InputError

_ENGINE = "playcanvas.min.js.gz"


def is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def check_available() -> None:
    """Raises InputError if this installation cannot write pages."""
    if not (_folder() / _ENGINE).is_file():
        raise InputError(
            "pages need the PlayCanvas engine, which could not be fetched when ns-splat was built."
            " Install again with npm on the PATH, or with NS_SPLAT_PLAYCANVAS naming its package file"
        )


def gzipped_engine() -> bytes:
    return (_folder() / _ENGINE).read_bytes()


def licence() -> str:
    return (_folder() / "LICENSE").read_text()


def _folder() -> Path:
    """In an editable install, built files are not beside the source."""
    return Path(str(distribution("ns-splat").locate_file("ns_splat/page/playcanvas")))
