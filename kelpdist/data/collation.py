"""From examples to a batch: each is taken apart into fields, which are padded and stacked."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from kelpdist import checks, nesting
from kelpdist.errors import ArgumentError, DataError, DTypeError
from kelpdist.graph.dtypes import Array

# One number for all fields that have an axis; or, nested as an example is, a number or None each.
PaddingValue: TypeAlias = float | Sequence["PaddingValue"] | Mapping[str, "PaddingValue"] | None
_USUAL_FIELDS = {np.ndarray, int, float, np.int64, np.float32}


def refuse_masked(example: Any, number: int) -> None:
    try:
        for field in nesting.leaves(example, _is_list):
            checks.unmasked(field)
    except DTypeError:
        raise DTypeError(
            f"Example {number} has masked entries. Leave such examples out, or let the data set "
            "return array.filled(value)."
        ) from None


class Collator:
    """A column is a leaf of an example's tuples and dicts. The first example shows the nesting."""

    def __init__(self, padding_value: PaddingValue = None) -> None:
        self.columns = 0
        self._template: Any = None
        self.padding_value = padding_value
        self._padding: list[Any] = []
        for value in nesting.leaves(padding_value):
            if value is not None and (np.ndim(value) or np.asarray(value).dtype.kind not in "biuf"):
                raise ArgumentError(f"padding_value must hold numbers or None, got {value!r:.60}.")

    def fields(self, example: Any, number: int) -> list[Array]:
        # As in PyTorch, an example that is a list holds fields. Any list inside it is an array.
        if isinstance(example, list) and (
            self.padding_value is None or not all(map(np.isscalar, example))
        ):
            example = tuple(example)
        is_flat = type(example) is tuple and _USUAL_FIELDS.issuperset(map(type, example))
        fields = list(example) if is_flat else nesting.leaves(example, _is_list)
        if not self.columns:
            self._padding = self._padding_of(example, fields)
            self._template, self.columns = example, len(fields)
        if len(fields) != self.columns or not fields:
            raise DataError(
                f"Example {number} has {len(fields)} fields, where {self.columns or 'some'} were "
                "expected. The data set must give the same fields for every example."
            )
        try:
            # Copies, since a data set may hand out one buffer again and again.
            return [np.asarray(checks.unmasked(field)).copy() for field in fields]
        except DTypeError:
            refuse_masked(example, number)
            raise

    def _padding_of(self, example: Any, fields: list[Any]) -> list[Any]:
        given = self.padding_value
        if not isinstance(given, (Mapping, Sequence)):
            return [given if given is None or np.ndim(field) else None for field in fields]
        if isinstance(given, Mapping) and isinstance(example, Mapping):
            for key in given:
                checks.among("field in padding_value", key, list(example))
            given = {key: given.get(key) for key in example}
        values = nesting.leaves(given)
        pairs = zip(values, fields, strict=False)
        if len(values) != len(fields) or any(v is not None and not np.ndim(f) for v, f in pairs):
            raise ArgumentError(
                f"padding_value is {self.padding_value!r:.60}, and an example's fields have the "
                f"shapes {[np.shape(field) for field in fields]}. Give a number for each sequence "
                "to pad, and None for each other field."
            )
        return values

    def nest(self, columns: Iterator[Any]) -> Any:
        return nesting.rebuild(self._template, columns, _is_list)

    def pads(self, column: int) -> bool:
        return bool(self._padding) and self._padding[column] is not None

    def stack(
        self, rows: list[Array], numbers: Sequence[int] | Array, column: int, length: int | None
    ) -> Array:
        """``length`` is what to pad to, if not the longest of these rows."""
        if self.pads(column):
            length = max(map(len, rows)) if length is None else length
            pairs = zip(rows, numbers, strict=True)
            rows = [self._padded(row, number, column, length) for row, number in pairs]
        for number, row in zip(numbers, rows, strict=True):
            if row.shape != rows[0].shape:
                raise DataError(
                    f"Examples {numbers[0]} and {number} have the shapes {rows[0].shape} and "
                    f"{row.shape} in field {column}, so they cannot share a batch. Give the loader "
                    "a padding_value for sequences, or resize them in the data set."
                )
        return np.stack(rows)

    def _padded(self, row: Array, number: int, column: int, length: int) -> Array:
        if len(row) > length:
            raise DataError(
                f"Field {column} of example {number} has the length {len(row)}, but the longest "
                f"in its bucket is said to have {length}. Correct the sampler's lengths; or, if "
                "the field is no sequence, give it None in padding_value, as in (0, None)."
            )
        if not row.size:  # An empty list has no type of its own.
            row = row.astype(np.asarray(nesting.leaves(self._template, _is_list)[column]).dtype)
        with np.errstate(invalid="ignore"):
            value = np.asarray(self._padding[column]).astype(row.dtype)
        if row.dtype.kind != "f" and value != self._padding[column]:
            raise ArgumentError(
                f"Field {column} has the type {row.dtype}, which cannot hold the padding_value "
                f"{self._padding[column]}."
            )
        padded = np.full((length, *row.shape[1:]), value)
        padded[: len(row)] = row
        return padded


def _is_list(value: Any) -> bool:
    return isinstance(value, list)
