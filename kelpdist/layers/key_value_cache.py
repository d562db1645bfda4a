"""The keys and values of earlier tokens, which let a transformer take one new token a step.

A run changes variables only at its end. So the new tokens attend to the cache as it was, and to
each other; and then their keys and values are written into it, as rows of a table.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kelpdist import checks, ops
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers.layer import Layer
from kelpdist.memory.limits import allocating
from kelpdist.ops.caching import (
    CacheVariable,
    assign_rows,
    fits_cache_p,
    next_positions,
    with_assignments,
)
from kelpdist.ops.rows import NO_ROW


class _Entry(NamedTuple):
    """One layer's part. A table has a row for each sequence, head and position, in this order."""

    keys: CacheVariable
    values: CacheVariable
    lengths: CacheVariable  # Its own, as a run may assign to a variable only once.


class KeyValueCache:
    """Keeps attention's keys and values from run to run, for sampling one token at a time.

    Pass the same cache to each ``MultiHeadAttention`` of a model, as ``cache=``. Every run then
    attends to the tokens of earlier runs too, and appends its own. One plan serves all positions,
    and a run writes only its new keys and values.

    A run that would overfill the cache raises ``OutOfRangeError`` and changes nothing. The cache is
    not among any model's weights, and is never saved.

    Args:
        batch_size: The number of sequences, and so of the rows in every run.
        max_length: The most tokens of one sequence. Padding does not count.
    """

    def __init__(self, batch_size: int, max_length: int) -> None:
        self.batch_size = checks.whole_number("batch_size", batch_size)
        self.max_length = checks.whole_number("max_length", max_length)
        self._entries: dict[Layer, _Entry] = {}
        self._next_lengths: CacheVariable | None = None  # Those of a layer that is yet to come.
        self._check_room(bytes_a_token=8)  # One number each for the key and the value.

    @property
    def lengths(self) -> Array:
        """How many tokens of each sequence the cache holds, in the layer that has seen the most."""
        held = [entry.lengths.numpy() for entry in self._entries.values()]
        return np.max([np.zeros(self.batch_size, np.int64), *held], 0)

    def positions(self, inputs: TensorLike, mask: TensorLike | None = None) -> Tensor:
        """The place of each new token in its sequence, for position embeddings.

        Args:
            inputs: The new tokens or their vectors, of shape ``(batch, steps, ...)``.
            mask: ``(batch, steps)``, false for padding.

        Returns:
            Integers of shape ``(batch, steps)``, which are 0 for padding.
        """
        _, is_token = self._checked(ops.convert_to_tensor(inputs), mask)
        known = [entry.lengths for entry in self._entries.values()]
        lengths = functools.reduce(ops.maximum, known, ops.identity(self._lengths_to_come()))
        return next_positions(lengths, is_token, self.max_length)

    def reset(self) -> None:
        """Forget all tokens, so that the next run starts new sequences."""
        # The tables too, as a NaN among the old values would outlast a weight of 0.
        for entry in self._entries.values():
            for variable in entry:
                variable.reset()

    def __repr__(self) -> str:
        return f"KeyValueCache(batch_size={self.batch_size}, max_length={self.max_length})"

    def _lengths_to_come(self) -> CacheVariable:
        """Positions are asked for before the layers that will count the tokens are called."""
        if self._next_lengths is None:
            self._next_lengths = CacheVariable((self.batch_size,), dtypes.INT64, "cache_lengths")
        return self._next_lengths

    def _check_room(self, bytes_a_token: int) -> None:
        nbytes = self.batch_size * self.max_length * bytes_a_token
        with allocating(nbytes, f"One layer's part of {self!r}", "Choose a smaller max_length."):
            pass  # Before planning, whose own tables grow with max_length too.

    def _checked(
        self, x: Tensor, mask: TensorLike | None, *others: Tensor
    ) -> tuple[Tensor, Tensor]:
        """``x``, in a run that fails unless it fits; and which of its steps are no padding."""
        given = ops.cast(True if mask is None else mask, dtypes.BOOL)
        x = fits_cache_p(x, given, *others, batch_size=self.batch_size)
        return x, ops.broadcast_to(given, ops.shape(x)[:2])

    def _entry_of(self, layer: Layer, key: Tensor, value: Tensor) -> _Entry:
        def table(new: Tensor, name: str) -> CacheVariable:
            heads, width = (size or 0 for size in new.sizes[2:])
            shape = self.batch_size * heads * self.max_length, width
            return CacheVariable(shape, new.dtype, name)

        if layer not in self._entries:
            numbers = sum(math.prod(new.dims[2:]) for new in (key, value))
            self._check_room(numbers * key.dtype.itemsize)
            lengths, self._next_lengths = self._lengths_to_come(), None
            tables = table(key, "cache_keys"), table(value, "cache_values")
            self._entries[layer] = _Entry(*tables, lengths)
        return self._entries[layer]


def attend_and_append(
    cache: KeyValueCache,
    layer: Layer,
    new: tuple[Tensor, Tensor, Tensor],
    at_positions: Callable[[Tensor, Tensor], Tensor],
    mask: Tensor | None,
    is_causal: bool,
    rate: float | Tensor,
    seed: int | None,
) -> Tensor:
    """``dot_product_attention`` of the ``new`` query, key and value, after the cached tokens.

    ``at_positions`` gives what a query or a key becomes at its place in the sequence.
    """
    query, key, value = new
    query, is_token = cache._checked(query, mask, key)
    entry, max_length = cache._entry_of(layer, key, value), cache.max_length
    positions = next_positions(entry.lengths, is_token, max_length)
    query, key = at_positions(query, positions), at_positions(key, positions)

    def after_the_past(table: Tensor, new: Tensor) -> Tensor:
        """Attention reads the two parts where they lie, so this concat never runs."""
        past = ops.reshape(table, [cache.batch_size, -1, max_length, table.dims[1]])
        return ops.concat([ops.transpose(past, (0, 2, 1, 3)), new], 1)

    visible = ops.concat([ops.sequence_mask(entry.lengths, max_length), is_token], 1)
    attended = ops.dot_product_attention(
        query,
        after_the_past(entry.keys, key),
        after_the_past(entry.values, value),
        mask=ops.expand_dims(visible, (1, 2)),
        is_causal=is_causal,
        query_offset=max_length if is_causal else 0,
        dropout=rate,
        seed=seed,
    )
    return with_assignments(attended, _appending(entry, key, value, is_token, positions))


def _appending(
    entry: _Entry, key: Tensor, value: Tensor, is_token: Tensor, positions: Tensor
) -> list[Tensor]:
    (rows,), heads = entry.lengths.dims, key.dims[2]
    max_length = entry.keys.dims[0] // (rows * heads)
    first_rows = max_length * np.arange(rows * heads).reshape(rows, 1, heads)
    ids = ops.expand_dims(positions, 2) + first_rows
    ids = ops.reshape(ops.where(ops.expand_dims(is_token, 2), ids, NO_ROW), [-1])
    return [
        assign_rows(entry.keys, ids, ops.merge_axes(key, 0, 3)),
        assign_rows(entry.values, ids, ops.merge_axes(value, 0, 3)),
        entry.lengths.assign_add(ops.reduce_sum(ops.cast(is_token, dtypes.INT64), 1)),
    ]
