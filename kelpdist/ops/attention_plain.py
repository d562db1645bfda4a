"""Attention as a composition of other ops, which holds all ``T x S`` weights at once.

It serves the devices without a fused kernel, second derivatives, and whoever wants the weights.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from kelpdist.graph import dtypes
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import broadcasting, static
from kelpdist.ops.arithmetic import maximum, rsqrt
from kelpdist.ops.identity import stop_gradient
from kelpdist.ops.joining import concat, concat_p
from kelpdist.ops.linalg import matmul
from kelpdist.ops.logic import cast, equal, where
from kelpdist.ops.random import uniform_at_p
from kelpdist.ops.reductions import reduce_max, reduce_sum, sum_like
from kelpdist.ops.reshaping import expand_dims, merge_axes, reshape, transpose
from kelpdist.ops.transcendental import exp


def sizes_of(x: Tensor) -> list[Any]:
    """Numbers where they are known, and scalar tensors elsewhere."""
    return [
        static.shape(x, out_type=dtypes.INT64)[axis] if size is None else size
        for axis, size in enumerate(x.sizes)
    ]


def past_and_new(x: Tensor) -> Sequence[Tensor]:
    """The parts of a concat of two along the steps, or else none. A cache is read where it lies."""
    is_pair = x.primitive is concat_p and x.attrs["axis"] % x.ndim == 1 and len(x.inputs) == 2
    return x.inputs if is_pair and all(part.sizes[1] for part in x.inputs) else ()


def _swapped(x: Tensor) -> Tensor:
    """From (batch, steps, heads, features) to (batch, heads, steps, features), or back."""
    return transpose(x, (0, 2, 1, 3))


class PlainAttention:
    """Takes the operands and attributes of ``attention_p``. Each value is built once."""

    def __init__(self, operands: Sequence[Tensor], roles: Sequence[str], scale: float | None):
        self._query, self._key, self._value, *others = operands
        self._masks = [x for x, role in zip(others, roles, strict=True) if role == "mask"]
        self._by_role = dict(zip(roles, others, strict=True))
        _, self._steps, self._heads, width = sizes_of(self._query)
        self._sources = sizes_of(self._key)[1]
        self._scale = rsqrt(cast(width, self._query.dtype)) if scale is None else scale
        self._logit_gradients: dict[Tensor, Tensor] = {}

    @cached_property
    def weights(self) -> Tensor:
        """The softmax, of shape (batch, heads, T, S), before dropout."""
        parts = [self._for_each_head(x) for x in past_and_new(self._key)] or [self._keys]
        products = [matmul(self._queries, keys, transpose_b=True) for keys in parts]
        logits = concat(products, 3) if len(products) > 1 else products[0]
        if "bias" in self._by_role:
            logits += self._by_role["bias"]
        masks = list(self._masks)
        if "offset" in self._by_role:
            last_seen = _positions(self._steps, axis=2) + self._by_role["offset"]
            masks.append(_positions(self._sources, axis=3) <= last_seen)
        for mask in masks:
            logits = where(mask, logits, -math.inf)
        # With a finite maximum, a query that sees no key gets zeros and not NaN.
        top = maximum(reduce_max(logits, -1, keepdims=True), np.finfo(logits.dtype).min)
        powers = exp(logits - stop_gradient(top))
        total = reduce_sum(powers, -1, keepdims=True)
        return powers / where(equal(total, 0), 1, total)

    @cached_property
    def output(self) -> Tensor:
        weights = self._kept_weights
        if not (parts := past_and_new(self._value)):
            return _swapped(weights @ self._values)
        (past, new), cut = map(self._for_each_head, parts), parts[0].sizes[1]
        return _swapped(weights[..., :cut] @ past + weights[..., cut:] @ new)

    def gradient(self, g: Tensor, of: int) -> Tensor:
        """What ``attention_gradient_p`` computes."""
        if of == 2:
            return self._group_sums(matmul(self._kept_weights, _swapped(g), transpose_a=True))
        if g not in self._logit_gradients:
            terms = self._kept_weights * matmul(_swapped(g), self._values, transpose_b=True)
            self._logit_gradients[g] = terms - self.weights * reduce_sum(terms, -1, keepdims=True)
        slopes = self._logit_gradients[g]
        if of == 0:
            return _swapped(slopes @ self._keys) * self._scale
        if of == 1:
            return self._group_sums(matmul(slopes, self._queries, transpose_a=True))
        batch, heads, _, sources = sizes_of(slopes)
        wanted = [batch, heads, sizes_of(self._by_role["bias"])[2], sources]
        return sum_like(slopes, broadcasting.zeros(wanted, slopes.dtype))

    @cached_property
    def _queries(self) -> Tensor:
        return _swapped(self._query * self._scale)

    @cached_property
    def _keys(self) -> Tensor:
        return self._for_each_head(self._key)

    @cached_property
    def _values(self) -> Tensor:
        return self._for_each_head(self._value)

    @cached_property
    def _kept_weights(self) -> Tensor:
        if "rate" not in self._by_role:
            return self.weights
        rate, key, position = (self._by_role[role] for role in ("rate", "random_key", "rows"))
        for axis, size in enumerate([self._heads, self._steps, self._sources], 1):
            position = position * size + _positions(size, axis)
        kept = uniform_at_p(key, position, dtype=dtypes.FLOAT32) >= cast(rate, dtypes.FLOAT32)
        return where(kept, self.weights * (1 / (1 - rate)), 0)

    @property
    def _has_groups(self) -> bool:
        return self._key.sizes[2] is None or self._key.sizes[2] != self._query.sizes[2]

    def _for_each_head(self, x: Tensor) -> Tensor:
        """The keys or values of each head of the queries."""
        if self._has_groups:
            batch, sources, heads, width = sizes_of(x)
            grouped = [batch, sources, heads, self._heads // heads, width]
            x = merge_axes(broadcasting.broadcast_to(expand_dims(x, 3), grouped), 2, 4)
        return _swapped(x)

    def _group_sums(self, g: Tensor) -> Tensor:
        """The gradient of ``_for_each_head``."""
        if self._has_groups:
            (batch, _, *rest), heads = sizes_of(g), sizes_of(self._key)[2]
            g = reduce_sum(reshape(g, [batch, heads, self._heads // heads, *rest]), 2)
        return _swapped(g)


def _positions(size: int | Tensor, axis: int) -> Tensor:
    """0, 1, 2 ... along one of four axes."""
    others = [each for each in range(4) if each != axis]
    return expand_dims(broadcasting.range(size, dtype=dtypes.INT64), others)
