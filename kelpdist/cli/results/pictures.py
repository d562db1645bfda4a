"""The sheet of an autoencoder's reconstructions. It needs no matplotlib."""

from pathlib import Path

import numpy as np

from kelpdist import comm, files
from kelpdist.data.datasets import spread_over
from kelpdist.graph.dtypes import Array

_COLUMNS, _BANDS, _ZOOMED_SIDE = 10, 3, 96


def a_few(count: int, labels: Array | None) -> Array:
    """Positions of examples that go through the classes in turn, or else are evenly spread."""
    if labels is None:
        return np.array(spread_over(count, _COLUMNS * _BANDS))
    by_class = np.argsort(labels, kind="stable")
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(place_in_class, kind="stable")][: _COLUMNS * _BANDS]


def save_reconstructions(path: Path, originals: Array, reconstructions: Array) -> None:
    """Bands of originals, each above its reconstruction. Both are (N, H, W, C), from 0 to 1."""
    if comm.position().rank != 0:
        return
    from PIL import Image

    pairs = np.nan_to_num(np.concatenate([originals, reconstructions], axis=1)).clip(0, 1)
    margins = [(0, -len(pairs) % _COLUMNS), (2, 2), (1, 1), (0, 0)]
    framed = np.pad(pairs, margins, constant_values=1)
    bands = [np.hstack(list(band)) for band in np.split(framed, len(framed) // _COLUMNS)]
    zoom = max(1, _ZOOMED_SIDE // max(originals.shape[1:3]))
    pixels = np.rint(np.vstack(bands) * 255).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
    with files.replacing(path) as temporary:
        Image.fromarray(pixels[..., 0] if pixels.shape[-1] < 3 else pixels[..., :3]).save(temporary)
