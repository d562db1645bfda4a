"""The choice of validation rows. Each split gives training and validation rows, in file order.

Rows of the stratum -1 go to neither.
"""

import numpy as np

from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake import type_inference
from kelpdist.intake.cells import Column
from kelpdist.intake.labels import Labels
from kelpdist.intake.wording import quoted


def split_rows(strata: Array, fraction: float, seed: int) -> tuple[Array, Array]:
    """Each stratum gives its share to within a row, and keeps at least one row for training."""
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


def split_groups(
    column: Column, strata: Array, fraction: float, seed: int, report: list[str]
) -> tuple[Array, Array]:
    """Holds out that share of the groups, and at least one. Each counts as its rarest class."""
    groups = Labels(column).codes
    known = _known_rows(column, groups, groups < 0, strata, "--split-by")
    names, groups = np.unique(groups[known], return_inverse=True)
    rarest_first = np.argsort(np.bincount(strata[known]), kind="stable")
    of_groups = np.full(len(names), len(rarest_first))
    np.minimum.at(of_groups, groups, np.argsort(rarest_first)[strata[known]])
    _, held_out = split_rows(of_groups, fraction, seed)
    if not len(held_out):  # Too few groups for a share: give one of the class that has the most.
        ample = np.flatnonzero(of_groups == np.bincount(of_groups).argmax())
        held_out = np.random.default_rng(seed).permutation(ample)[:1]
    report.append(
        f"Held out {len(held_out):,} of the {len(names):,} values of {quoted(column.name)}."
    )
    is_held_out = np.isin(groups, held_out)
    return known[~is_held_out], known[is_held_out]


def split_latest(
    column: Column, strata: Array, fraction: float, report: list[str]
) -> tuple[Array, Array]:
    """Cuts between two moments, as near to that share of the rows as they allow."""
    found = type_inference.infer_type(column, "")
    times = found.values
    if found.kind == type_inference.TEXT:
        raise DataError(
            f"--split-time: column {quoted(column.name)} holds neither dates nor numbers. Name "
            "another, or write its dates as 2024-01-31."
        )
    known = _known_rows(column, times, np.isnan(times), strata, "--split-time")
    moments, counts = np.unique(times[known], return_counts=True)
    later = len(known) - np.cumsum(counts)[:-1]
    first = moments[1 + np.abs(later - fraction * len(known)).argmin()]
    row = int(known[(times[known] == first).argmax()])
    report.append(f"Held out the latest rows. They start with {column.cell(row)}.")
    return known[times[known] < first], known[times[known] >= first]


def _known_rows(
    column: Column, values: Array, is_missing: Array, strata: Array, flag: str
) -> Array:
    known = np.flatnonzero(strata >= 0)
    for row in known[is_missing[known]][:1]:
        raise DataError(
            f"{column.place(row)}, column {quoted(column.name)}: the value is missing, and {flag} "
            "needs it. Fill it in, or remove the row."
        )
    if values[known].min() == values[known].max():
        raise DataError(
            f"{flag}: column {quoted(column.name)} is the same in every row. Name another."
        )
    return known
