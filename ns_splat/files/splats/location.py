"""How a splat file states the latitude, longitude and altitude from which its axes are metres east, north and up."""

from collections.abc import Sequence

GEODETIC_TAG = "ns_splat_enu_origin_lat_lon_alt"
"""The first word of a comment in a PLY's header, and a key of a SOG's index."""
SPZ_GEODETIC_EXTENSION = 0x6E730001
"""The number of our own extension record in an SPZ, which holds three little-endian doubles."""


def geodetic_comments(geodetic_origin: Sequence[float] | None) -> list[str]:
    return [" ".join([GEODETIC_TAG, *map(str, geodetic_origin)])] if geodetic_origin else []
