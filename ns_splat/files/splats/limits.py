"""The largest input that is read. Readers check what a file declares before they allocate for it."""

from ns_splat.errors import InputError

MAX_GAUSSIANS = 80_000_000
MAX_INSTANCES = 100_000
MAX_TEXTURE_PIXELS = 85_000_000
MAX_TEXTURE_BYTES = 512 * 2**20
MAX_HEADER_BYTES = 2**20
"""Of a PLY's header or a SOG's `meta.json`."""
MAX_GLTF_JSON_BYTES = 2**30
"""A `.gltf` may hold its data in its JSON."""


def check_count(count: int) -> None:
    if count <= 0:
        raise InputError("it holds no Gaussians")
    if count > MAX_GAUSSIANS:
        raise InputError(f"it declares {count:,} Gaussians, and the limit is {MAX_GAUSSIANS:,}")
