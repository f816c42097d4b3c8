"""`--budget`."""

from __future__ import annotations

import re

from ns_splat.errors import InputError

MIN_GAUSSIANS, MAX_GAUSSIANS = 32, 50_000_000
_UNITS = {"": 1, "k": 1_000, "m": 1_000_000, "g": 1_000_000_000}
_NUMBER = r"(\d[\d_]*\.?\d*|\.\d+) ?"


def parse_size(text: str) -> int | None:
    """The bytes in a size such as `5MB`, `800 kB` or `2MiB`. None for anything else."""
    match = re.fullmatch(_NUMBER + "(?:([kmg])(i?))?b", text.strip().lower(), re.ASCII)
    if match is None:
        return None
    unit = 1024 ** ("kmg".index(match[2]) + 1) if match[3] else _UNITS[match[2] or ""]
    return round(float(match[1].replace("_", "")) * unit)


def parse_budget(text: str, given: int | None = None) -> int:
    """A count such as `80000` or `1.5M`, or a share such as `50%` or `0.5` of the `given` Gaussians."""
    match = re.fullmatch(_NUMBER + "([km%]?)", text.strip().lower(), re.ASCII)
    if match is None:
        raise InputError(f"--budget {text}: expected a count such as 80000 or 1.5M, or a share such as 50%")
    number, unit = float(match[1].replace("_", "")), match[2]
    if unit == "%" or (not unit and "." in match[1] and number <= 1):
        if given is None:
            raise InputError(f"--budget {text}: a share needs a --splat to be a share of; give a count")
        count = given * (number / 100 if unit else number)
    else:
        count = number * _UNITS[unit]
    if not MIN_GAUSSIANS <= count <= MAX_GAUSSIANS:
        raise InputError(f"--budget {text}: it must come to between {MIN_GAUSSIANS} and {MAX_GAUSSIANS:,} Gaussians")
    return round(count)
