"""Tells one data set from another, so that a training is not resumed on other data."""

import numpy as np

from kelpdist import nesting
from kelpdist.data import DataLoader
from kelpdist.data.datasets import fingerprint
from kelpdist.training.batches import Batches


def checksum(batches: Batches | None) -> str | None:
    """Of all of the arrays, or of a few of a data set's examples. Checkpoints store it.

    It is ``None`` for data that cannot be looked at without using it up, or that does not repeat.
    """
    given = None if batches is None else batches.source
    if isinstance(given, DataLoader) and given._stream is None:
        given._source.start_epoch()
        return given._source.fingerprint if given._source.repeats else None
    if isinstance(given, (list, tuple)):
        return fingerprint(x for x in nesting.leaves(given) if isinstance(x, np.ndarray))
    return None
