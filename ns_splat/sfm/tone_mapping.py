"""HDR video as sRGB. Shown as it is stored, it is grey and flat."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

PQ = 16
HLG = 18
HDR_TRANSFERS = (PQ, HLG)
"""The two transfer functions of ITU-R BT.2100, by the numbers that video files give them."""

_WHITE = 203.0  # The luminance of paper white in HDR video, in nits.
_KNEE = 0.6  # The share of white above which highlights are compressed.
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)
_SRGB_FROM_BT2020 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)


def tone_mapped(coded: NDArray[np.uint16], transfer: int) -> NDArray[np.uint8]:
    """One fixed curve serves every frame, so that a surface has the same colour in all of them."""
    signal = np.linspace(0, 1, 1 << 16, dtype=np.float32)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        nits = (10000 * ((power - 0.8359375).clip(min=0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578))[coded]
    else:
        bright = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, bright)[coded]
        nits = 1000 * scene * (scene @ _LUMINANCE)[..., None] ** 0.2
    linear = (nits / _WHITE @ _SRGB_FROM_BT2020.T).clip(min=0)
    excess = (linear - _KNEE).clip(min=0)
    linear = linear - excess + excess / (1 + excess / (1 - _KNEE))
    srgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (255 * srgb).round().astype(np.uint8)
