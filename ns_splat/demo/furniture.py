"""Each piece stands on z = 0 and faces +x."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from ns_splat.demo.paints import PALETTE, abstract, pictured, plain, stripes
from ns_splat.demo.tracing import Solid

_WALNUT = plain((0.33, 0.2, 0.13))
_OAK = stripes((0.74, 0.55, 0.35), 0.16, 0, 0.08)
_BLACK = plain((0.12, 0.12, 0.14))
_WHITE = plain((0.95, 0.94, 0.9))


def _turn(axes: str, *degrees: float) -> np.ndarray:
    return Rotation.from_euler(axes, degrees if len(degrees) > 1 else degrees[0], degrees=True).as_matrix()


def armchair(colour: ArrayLike) -> list[Solid]:
    fabric = stripes(colour, 0.125, 1)
    solids = [
        Solid("box", (0.02, 0, 0.4), (0.25, 0.25, 0.06), fabric),
        Solid("box", (-0.26, 0, 0.66), (0.045, 0.25, 0.27), fabric, _turn("y", -10)),
        Solid("ball", (-0.14, 0, 0.58), (0.07, 0.17, 0.13), _WHITE, _turn("y", -15)),
    ]
    for side in (-0.275, 0.275):
        solids.append(Solid("box", (0, side, 0.6), (0.27, 0.035, 0.02), _WALNUT))
        solids += [Solid("drum", (x, side, 0.3), (0.027, 0.027, 0.3), _WALNUT) for x in (-0.22, 0.22)]
    return solids


def table(random: np.random.Generator) -> list[Solid]:
    """With a cloth of its own pattern, and fruit."""
    cloth = pictured(abstract(random, 160, 160, 22), (0, 1), (-0.3, -0.3), (0.3, 0.3))
    fruit = [(0.05 * np.cos(turn), 0.05 * np.sin(turn), 0.73) for turn in (0, 2.1, 4.2)]
    return [
        Solid("drum", (0, 0, 0.64), (0.45, 0.45, 0.025), _OAK),
        Solid("drum", (0, 0, 0.32), (0.04, 0.04, 0.32), _BLACK),
        Solid("drum", (0, 0, 0.015), (0.22, 0.22, 0.015), _BLACK),
        Solid("box", (0, 0, 0.665), (0.28, 0.28, 0.003), cloth),
        Solid("drum", (0, 0, 0.68), (0.12, 0.12, 0.012), _WHITE),
        *(Solid("ball", centre, 0.045, plain(PALETTE[random.integers(1, 3)])) for centre in fruit),
    ]


def plant() -> list[Solid]:
    solids = [Solid("drum", (0, 0, 0.19), (0.19, 0.19, 0.19), stripes((0.72, 0.38, 0.25), 0.13, 2, 0.6))]
    for leaf in range(13):
        rotation = _turn("yz", 8 + 3.2 * leaf, 137.5 * leaf)
        length = 0.46 - 0.016 * leaf
        green = plain(np.array([0.2, 0.46, 0.24]) * (0.8 + 0.2 * (leaf % 3)))
        solids.append(Solid("ball", rotation[:, 2] * length + (0, 0, 0.33), (0.02, 0.08, length), green, rotation))
    return solids


def bookcase(random: np.random.Generator) -> list[Solid]:
    solids = [Solid("box", (0, side, 0.85), (0.15, 0.02, 0.85), _WALNUT) for side in (-0.9, 0.9)]
    for level in np.linspace(0.08, 1.68, 5):
        solids.append(Solid("box", (0, 0, level), (0.15, 0.9, 0.02), _WALNUT))
        y = -0.86
        while y < 0.72 and level < 1.6:
            width, height = random.uniform([0.025, 0.1], [0.06, 0.16])
            if random.random() < 0.8:
                cover = plain(PALETTE[random.integers(len(PALETTE))] * random.uniform(0.8, 1.05))
                solids.append(Solid("box", (0, y + width, level + 0.02 + height), (0.11, width, height), cover))
            y += 2 * width
    return solids


def sofa() -> list[Solid]:
    velvet = plain(1.25 * PALETTE[3])
    solids = [
        Solid("box", (0, 0, 0.2), (0.36, 0.95, 0.12), velvet),
        Solid("box", (-0.3, 0, 0.5), (0.08, 0.95, 0.32), velvet),
    ]
    for side, colour in ((-1, PALETTE[1]), (1, PALETTE[2])):
        solids += [
            Solid("drum", (0, 0.95 * side, 0.42), (0.2, 0.11, 0.38), velvet, _turn("y", 90)),
            Solid("box", (0.08, 0.42 * side, 0.37), (0.3, 0.4, 0.06), plain(1.6 * PALETTE[3])),
            Solid("ball", (-0.12, 0.58 * side, 0.6), (0.08, 0.22, 0.19), stripes(colour, 0.11, 2), _turn("y", -15)),
        ]
    return solids


def painting(random: np.random.Generator, wide: float, high: float, middle: float = 1.5) -> list[Solid]:
    """Of that half size, on a wall at x = 0."""
    texels = abstract(random, round(400 * wide), round(400 * high), round(70 * max(wide, high)))
    canvas = pictured(texels, (1, 2), (-wide, middle - high), (wide, middle + high))
    return [
        Solid("box", (0, 0, middle), (0.03, wide + 0.04, high + 0.04), _BLACK),
        Solid("box", (0, 0, middle), (0.032, wide, high), canvas),
    ]
