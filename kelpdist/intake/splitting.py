"""The seeded choice of validation rows."""

import numpy as np

from kelpdist.graph.dtypes import Array


def split_rows(strata: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """Training and validation rows, in file order. Rows of the stratum -1 go to neither.

    Each stratum gives its share to within a row, and keeps at least one row for training.
    """
    known = np.flatnonzero(strata >= 0)
    shuffled = np.random.default_rng(seed).permutation(known)
    grouped = shuffled[np.argsort(strata[shuffled].astype(np.int16), kind="stable")]
    counts = np.bincount(strata[known])
    ends = np.cumsum(counts)
    shares = np.diff(np.floor(ends * fraction + 0.5).astype(np.int64), prepend=0)
    place_in_stratum = np.arange(len(known)) - np.repeat(ends - counts, counts)
    is_held_out = np.zeros(len(strata), bool)
    is_held_out[grouped] = place_in_stratum < np.repeat(np.minimum(shares, counts - 1), counts)
    return known[~is_held_out[known]], np.flatnonzero(is_held_out)
