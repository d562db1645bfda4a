"""From examples to a batch: each is taken apart into fields, which are padded and stacked."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from kelpdist import checks, nesting
from kelpdist.data.graph_example import GraphExample
from kelpdist.errors import ArgumentError, DataError, DTypeError
from kelpdist.graph.dtypes import Array, DType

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
        self._keys: list[Any] = []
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
            if any(isinstance(field, GraphExample) for field in fields):
                raise DataError(
                    "Graphs cannot be stacked. Give the loader collate_fn=kd.data.GraphPacker()."
                )
            self._padding = self._padding_of(example, fields)
            self._template, self.columns, self._keys = example, len(fields), _keys_in(example)
        if len(fields) != self.columns or not fields:
            raise DataError(
                f"Example {number} has {len(fields)} fields, where {self.columns or 'some'} were "
                "expected. The data set must give the same fields for every example."
            )
        # Copies, since a data set may hand out one buffer again and again.
        if is_flat and not self._keys:
            return [np.array(field) for field in fields]
        if (keys := _keys_in(example)) != self._keys:
            raise DataError(
                f"Example {number} has the keys {keys}, where {self._keys} were expected. The data "
                "set must give the same fields for every example."
            )
        try:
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
            if not all(row.size for row in rows):  # An empty list has no type of its own.
                dtype = self._type_of(rows, column)
                rows = [row if row.size else row.astype(dtype) for row in rows]
            pairs = zip(rows, numbers, strict=True)
            rows = [self._padded(row, number, column, length) for row, number in pairs]
        for number, row in zip(numbers, rows, strict=True):
            if row.shape != rows[0].shape:
                raise DataError(
                    f"Examples {numbers[0]} and {number} have the shapes {rows[0].shape} and "
                    f"{row.shape} in field {column}, so they cannot share a batch. Give the loader "
                    "a padding_value for sequences, or resize them in the data set."
                )
        # The same as `np.stack` for numbers, without its work for each row.
        return np.array(rows) if all(x.dtype.kind in "biuf" for x in rows) else np.stack(rows)

    def _type_of(self, rows: list[Array], column: int) -> DType:
        first = nesting.leaves(self._template, _is_list)[column]
        typed = [row for row in rows if row.size] or [first]
        is_bare = isinstance(typed[0], list) and not typed[0]
        return np.asarray(self._padding[column] if is_bare else typed[0]).dtype

    def _padded(self, row: Array, number: int, column: int, length: int) -> Array:
        if len(row) > length:
            raise DataError(
                f"Field {column} of example {number} has the length {len(row)}, but the longest "
                f"in its bucket is said to have {length}. Correct the sampler's lengths; or, if "
                "the field is no sequence, give it None in padding_value, as in (0, None)."
            )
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


def _keys_in(example: Any) -> list[Any]:
    if isinstance(example, tuple):
        return [key for part in example for key in _keys_in(part)]
    if not isinstance(example, Mapping):
        return []
    return [each for key in sorted(example, key=str) for each in (key, *_keys_in(example[key]))]


def _is_list(value: Any) -> bool:
    return isinstance(value, list)
