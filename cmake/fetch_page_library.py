"""Puts the pinned PlayCanvas engine and its licence into a folder. Usage: fetch_page_library.py FOLDER

The package comes from the file that NS_SPLAT_PLAYCANVAS names, or else through npm, which knows the machine's
registry, proxy and login. Whatever its source, it must have the pinned hash.
"""

import base64
import gzip
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "2.24.3"
SHA512 = "ai+kWEg3ERFk4ktSmPe/bN+fBb0PObWp1rZI1dixaDbv1NxP6SkwHKVHn9YoKNBNxCJqYs1DCpAicO+HAQ904A=="
_ARCHIVE = f"playcanvas-{VERSION}.tgz"
_PATIENCE = 120  # seconds


def package() -> bytes:
    if given := os.environ.get("NS_SPLAT_PLAYCANVAS"):
        return Path(given).read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        words = ["npm", "pack", "--ignore-scripts", "--loglevel=error", f"playcanvas@{VERSION}"]
        subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL, timeout=_PATIENCE)
        return Path(folder, _ARCHIVE).read_bytes()


def fetch(folder: Path) -> None:
    stamp = folder / "VERSION"
    if stamp.is_file() and stamp.read_text() == VERSION:
        return
    content = package()
    if base64.b64encode(hashlib.sha512(content).digest()).decode() != SHA512:
        raise ValueError("the package does not have the pinned hash")
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        engine = archive.extractfile("package/build/playcanvas.min.js").read()
        licence = archive.extractfile("package/LICENSE").read()
    (folder / "playcanvas.min.js.gz").write_bytes(gzip.compress(engine, mtime=0))
    (folder / "LICENSE").write_bytes(licence)
    stamp.write_text(VERSION)


if __name__ == "__main__":
    try:
        fetch(Path(sys.argv[1]))
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        sys.exit(f"Could not get PlayCanvas {VERSION}: {error}")
