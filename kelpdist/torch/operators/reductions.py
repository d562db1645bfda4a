"""Reductions over axes, running sums and sorting."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from kelpdist import ops
from kelpdist.graph.dtypes import BOOL, INT32
from kelpdist.graph.tensor import Tensor
from kelpdist.importing import known
from kelpdist.importing.channels import Reducer, beneath, moved, transposed
from kelpdist.ops.reductions import value_range
from kelpdist.ops.sorting import first_sorted
from kelpdist.torch import layout
from kelpdist.torch.operators.arithmetic import safe_root
from kelpdist.torch.operators.slicing import counting
from kelpdist.torch.rules import Call, translates


def reduced(reducer: Reducer, x: Tensor, dims: Any, keepdim: bool) -> Tensor:
    """Without ``dims``, over all axes."""
    axes = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    inner, order = beneath(x)
    result = reducer(inner, sorted(order[axis] for axis in axes), keepdim)
    return transposed(result, order if keepdim else layout.without(order, axes))


def _reduction(names: str, reducer: Reducer, **traits: Any) -> None:
    @translates(names, needs_axis=True, **traits)
    def rule(call: Call, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
        return reduced(reducer, call.cast(x), dims, keepdim)


def _on_numbers(reducer: Reducer) -> Reducer:
    return lambda x, *how: reducer(ops.cast(x, INT32) if x.dtype == BOOL else x, *how)


_reduction("sum sum.dim_IntList", _on_numbers(ops.reduce_sum), linear=(0,))
_reduction("mean mean.dim", ops.reduce_mean, linear=(0,))
_reduction("prod prod.dim_int", _on_numbers(ops.reduce_prod))
_reduction("amax max", ops.reduce_max)
_reduction("amin min", ops.reduce_min)
_reduction("logsumexp", ops.reduce_logsumexp)


def _quantifier(name: str, reducer: Reducer) -> None:
    @translates(f"{name} {name}.dim {name}.dims", needs_axis=True)
    def rule(call: Call, x: Tensor, dims: Any = None, keepdim: bool = False) -> Tensor:
        x = layout.pointwise(lambda x: ops.cast(x, BOOL), x)
        return x if dims in ([], ()) else reduced(reducer, x, dims, keepdim)


_quantifier("any", ops.reduce_any)
_quantifier("all", ops.reduce_all)


def _extreme(name: str, find: Callable[[Tensor, int], Tensor]) -> None:
    @translates(f"arg{name}", needs_axis=True)
    def position(call: Call, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        if dim is None:
            return ops.reshape(find(ops.merge_axes(x, 0), 0), call.shape)
        return value_and_position(call, x, dim, keepdim)[1]

    @translates(f"{name}.dim", needs_axis=True)
    def value_and_position(call: Call, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
        """Only the first of equal extremes gets the gradient."""
        rows = moved(x, dim, -1)
        places = find(ops.cast(rows, INT32) if x.dtype == BOOL else rows, -1)
        found = [ops.gather(rows, places, batch_dims=places.ndim), places]
        return [ops.expand_dims(each, dim) for each in found] if keepdim else found


_extreme("max", ops.argmax)
_extreme("min", ops.argmin)


@translates("var.correction", needs_axis=True)
def variance(
    call: Call, x: Tensor, dims: Any = None, correction: Any = None, keepdim: bool = False
) -> Tensor:
    def reducer(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
        squares = ops.square(x - ops.reduce_mean(x, axes, keepdims=True))
        freedom = ops.count(x, axes, x.dtype) - call.cast(1 if correction is None else correction)
        return ops.reduce_sum(squares, axes, keepdims) / ops.maximum(freedom, 0)

    return reduced(reducer, x, dims, keepdim)


@translates("std.correction", needs_axis=True)
def deviation(call: Call, x: Tensor, dims: Any = None, **options: Any) -> Tensor:
    return layout.pointwise(safe_root, variance(call, x, dims, **options))


def _with_mean(name: str, spread: Callable[..., Tensor]) -> None:
    @translates(name, needs_axis=True)
    def rule(call: Call, x: Tensor, dims: Any = None, **options: Any) -> list[Tensor]:
        mean = reduced(ops.reduce_mean, x, dims, options.get("keepdim", False))
        return [spread(call, x, dims, **options), mean]


_with_mean("var_mean.correction", variance)
_with_mean("std_mean.correction", deviation)


def vector_norm(x: Tensor, axes: Any, keepdims: bool, power: float) -> Tensor:
    if power == 0:
        return ops.reduce_sum(ops.cast(ops.not_equal(x, 0), x.dtype), axes, keepdims)
    if math.isinf(power):
        return (ops.reduce_max if power > 0 else ops.reduce_min)(abs(x), axes, keepdims)
    if power == 1:
        return ops.reduce_sum(abs(x), axes, keepdims)
    if power == 2:
        return ops.norm(x, "euclidean", axes, keepdims)
    total = ops.reduce_sum(_safe_power(abs(x), power), axes, keepdims)
    return _safe_power(total, 1 / power)


def _safe_power(x: Tensor, power: float) -> Tensor:
    """Its gradient at 0 is 0."""
    is_zero = ops.equal(x, 0)
    return ops.where(is_zero, 0 if power > 0 else math.inf, ops.where(is_zero, 1, x) ** power)


@translates("linalg_vector_norm norm.Scalar norm.ScalarOpt_dim", needs_axis=True)
def norm(call: Call, x: Tensor, power: Any = 2, dims: Any = None, keepdim: bool = False) -> Tensor:
    reducer = functools.partial(vector_norm, power=2 if power is None else power)
    return reduced(reducer, call.cast(x), dims, keepdim)


@translates("cumsum", linear=(0,), needs_axis=True)
def cumulative_sum(call: Call, x: Tensor, dim: int) -> Tensor:
    return layout.along_axis(ops.cumsum, call.cast(x), dim)


def _running(
    name: str,
    combine: Callable[[list[Tensor], list[Tensor]], list[Tensor]],
    start: Callable[[Tensor], list[Tensor]] = lambda rows: [rows],
    finish: Callable[..., list[Tensor]] = lambda *runs: list(runs),
) -> None:
    """``start`` makes a run of each element, and ``combine`` joins an earlier and a later run."""

    @translates(name, needs_axis=True)
    def rule(call: Call, x: Tensor, dim: int) -> Any:
        length = int(call.arguments[0].shape[dim]) if call.arguments[0].ndim else 1
        runs = start(moved(ops.cast(x, INT32) if call.dtype == BOOL else call.cast(x), dim, -1))
        # Each round joins runs that lie twice as far apart as in the round before.
        for shift in (2**power for power in range((length - 1).bit_length())):
            joined = combine([y[..., :-shift] for y in runs], [y[..., shift:] for y in runs])
            runs = [ops.concat([y[..., :shift], z], -1) for y, z in zip(runs, joined, strict=True)]
        found = [moved(y, -1, dim) for y in finish(*runs)]
        return found if isinstance(call.result, (tuple, list)) else found[0]


def _with_places(rows: Tensor) -> list[Tensor]:
    return [rows, ops.broadcast_like(counting(known.size(rows, -1)), rows)]


def _last_extreme(compare: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., list[Tensor]]:
    def combine(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        wins = compare(later[0], earlier[0]) | ops.not_equal(later[0], later[0])
        return [ops.where(wins, *pair) for pair in zip(later, earlier, strict=True)]

    return combine


def _as_exponentials(rows: Tensor) -> list[Tensor]:
    """A run is its largest element, and its sum of exponentials in units of that one's."""
    top = ops.stop_gradient(rows)
    return [top, ops.exp(ops.where(ops.is_finite(rows), rows - top, 0))]


def _add_exponentials(*runs: list[Tensor]) -> list[Tensor]:
    top = ops.maximum(runs[0][0], runs[1][0])
    earlier, later = (y * ops.exp(ops.where(ops.equal(x, top), 0, x - top)) for x, y in runs)
    return [top, earlier + later]


_running("cumprod", lambda earlier, later: [earlier[0] * later[0]])
_running("logcumsumexp", _add_exponentials, _as_exponentials, lambda top, y: [top + ops.log(y)])
_running("cummax", _last_extreme(ops.greater_equal), _with_places)
_running("cummin", _last_extreme(ops.less_equal), _with_places)


@translates("topk", needs_axis=True)
def top(
    call: Call, x: Tensor, k: Any, dim: int = -1, largest: bool = True, *_: Any
) -> list[Tensor]:
    rows = moved(ops.cast(x, INT32) if x.dtype == BOOL else x, dim, -1)
    return [moved(each, -1, dim) for each in first_sorted(rows, k, largest)]


@translates("sort sort.stable", needs_axis=True)
def sort(call: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return top(call, x, known.size(x, dim), dim, descending)


@translates("kthvalue", needs_axis=True)
def kth_smallest(call: Call, x: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> Any:
    found = [moved(each, dim, -1)[..., -1] for each in top(call, x, k, dim, largest=False)]
    return [ops.expand_dims(each, dim) for each in found] if keepdim else found


@translates("median.dim", needs_axis=True)
def median(call: Call, x: Tensor, dim: int, keepdim: bool = False) -> list[Tensor]:
    """The lower of two middle elements, or the first NaN."""
    rows = moved(x, dim, -1)
    places = kth_smallest(call, rows, (known.size(rows, -1) + 1) // 2)[1]
    is_nan = ops.not_equal(rows, rows)
    places = ops.where(ops.reduce_any(is_nan, -1), ops.argmax(ops.cast(is_nan, INT32), -1), places)
    found = [ops.gather(rows, places, batch_dims=places.ndim), places]
    return [ops.expand_dims(each, dim) for each in found] if keepdim else found


@translates("median")
def median_of_all(call: Call, x: Tensor) -> Tensor:
    """Elements that equal it share the gradient."""
    if 0 in x.sizes:
        return call.cast(math.nan)
    middle = ops.stop_gradient(median(call, ops.merge_axes(x, 0), 0)[0])
    is_middle = ops.equal(x, middle) | ops.not_equal(x, x)
    return ops.reduce_max(ops.where(is_middle, x, value_range(x.dtype)[0]))
