"""Flips and crops that follow from the seed, the epoch and the example, and from nothing else."""

from typing import NamedTuple

import numpy as np

from kelpdist.graph.dtypes import Array
from kelpdist.graph.randomness import derive_key


class Augmentation(NamedTuple):
    kinds: tuple[str, ...]
    seed: int

    def apply(self, pictures: Array, rows: Array, epoch: int) -> Array:
        """A crop shifts a picture by up to an eighth each way, and repeats its edge in the gap."""
        _, height, width, _ = pictures.shape
        down, across = (max(1, height // 8), max(1, width // 8)) if "crop" in self.kinds else (0, 0)
        padded = np.pad(pictures, [(0, 0), (down, down), (across, across), (0, 0)], "edge")
        changed = np.empty_like(pictures)
        for at, row in enumerate(rows.tolist()):
            key, coin = divmod(derive_key(self.seed, "augmentation", epoch, row), 2)
            key, top = divmod(key, 2 * down + 1)
            left = key % (2 * across + 1)
            window = padded[at, top : top + height, left : left + width]
            changed[at] = window[:, ::-1] if coin and "flip" in self.kinds else window
        return changed
