"""Compares the gradients of a user's layer or function with finite differences."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kelpdist import checks, nesting, ops
from kelpdist.autodiff import gradients
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import Graph, get_default_graph
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import rewrite, topological
from kelpdist.layers import Layer
from kelpdist.ops.averages import is_learning_p, learning_now, track_average_p
from kelpdist.ops.random import random_key_p
from kelpdist.ops.variables import assign_p
from kelpdist.runtime.session import Session
from kelpdist.training.batches import Arrays


def check_gradients(
    function: Layer | Callable[..., Any],
    *inputs: Arrays,
    step: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-6,
    max_elements: int = 200,
    **kwargs: Any,
) -> None:
    """Compare the gradients of a layer or function with central differences.

    Every float input and trainable weight is checked. The work is done on a float64 copy of the
    graph with fixed random draws, so no variable changes. An element passes if
    ``abs(gradient - difference) <= atol + rtol * abs(difference)``.

    Args:
        function: A layer, or any function of tensors.
        *inputs: Its arguments, as arrays, or lists or dicts of arrays.
        step: How far each element is moved to either side.
        rtol: The relative tolerance.
        atol: The absolute tolerance.
        max_elements: Of a larger input or weight, this many elements are drawn at random.
        **kwargs: Passed on to ``function``, such as ``training=True``.

    Raises:
        GraphError: A gradient is wrong. The message names the input or weight, its worst element
            and both values.
    """
    step = checks.positive("step", step)
    limits = checks.non_negative("rtol", rtol), checks.non_negative("atol", atol)
    max_elements = checks.whole_number("max_elements", max_elements)
    weights = function.weights if isinstance(function, Layer) else []
    with (weights[0].graph if weights else get_default_graph()).as_default():
        arrays = [_as_array(each) for each in nesting.leaves(inputs, _is_numbers)]
        values = {_placeholder(function, array): array for array in arrays}
        names = {x: f"input {number}" for number, x in enumerate(values) if x.dtype.kind == "f"}
        total = _projected(function(*nesting.rebuild(inputs, iter(values), _is_numbers), **kwargs))
        for node in topological([total]):
            if isinstance(node, ops.Variable) and node.trainable and node.dtype.kind == "f":
                names[node], values[node] = f"the weight {node.label}", node.numpy()
        if not names:
            raise ArgumentError("There is nothing to check: no input or weight holds floats.")
        pairs = zip(gradients(total, list(names)), names, strict=True)
        claimed = [ops.zeros_like(x) if g is None else g for g, x in pairs]

    with Graph().as_default(), Session(device="numpy") as session:
        copy = _Float64Copy(values)
        total, *claimed = copy.of([total, *claimed])
        rng = np.random.default_rng(0)
        for source, slopes in zip(names, session.run(claimed, copy.feeds), strict=True):
            array = copy.feeds[copy.done[source]]
            chosen = np.sort(rng.permutation(array.size)[:max_elements])
            measured = [
                _slope(lambda: session.run(total, copy.feeds), array, at, step) for at in chosen
            ]
            _compare(names[source], np.asarray(slopes), chosen, np.array(measured), *limits)


def _is_numbers(value: Any) -> bool:
    leaves = nesting.leaves(value)
    return isinstance(value, list) and not any(hasattr(leaf, "shape") for leaf in leaves)


def _as_array(value: Any) -> Array:
    if isinstance(value, Tensor):
        raise ArgumentError(f"At {user_site()}: check_gradients takes arrays, not {value.label}.")
    return value if isinstance(value, np.ndarray) else dtypes.as_argument(value)


def _placeholder(function: Any, array: Array) -> Tensor:
    """A layer is called in its own type, so that it builds the weights that it would anyway."""
    if isinstance(function, Layer) and array.dtype.kind == "f":
        dtype = dtypes.FLOAT32 if function.dtype is None else function.dtype
        return ops.placeholder(dtype, array.shape)
    return ops.placeholder(array.dtype, array.shape)


def _projected(outputs: Any) -> Tensor:
    """A sum with random weights, in which mistakes do not cancel."""
    ys = [y for y in nesting.leaves(outputs) if isinstance(y, Tensor) and y.dtype.kind == "f"]
    if not ys:
        raise ArgumentError(f"There is nothing to check: {outputs!r} holds no tensor of floats.")
    wide = [ops.cast(y, dtypes.FLOAT64) for y in ys]
    return ops.add_n(
        [ops.reduce_sum(y * ops.random_normal(ops.shape(y), dtype=y.dtype)) for y in wide]
    )


class _Float64Copy:
    """Rebuilds tensors in the default graph, without state, effects or fresh random keys."""

    def __init__(self, values: Mapping[Tensor, Array]) -> None:
        self.done: dict[Tensor, Tensor] = {}
        self.feeds: dict[Tensor, Array] = {}
        for source, value in values.items():
            array = self._widened(np.array(value))
            self.done[source] = ops.placeholder(array.dtype, array.shape)
            self.feeds[self.done[source]] = array

    def of(self, tensors: list[Tensor]) -> list[Tensor]:
        return rewrite(tensors, self._again, self.done)

    def _again(self, node: Tensor, operands: list[Tensor]) -> Tensor:
        with derived_from(node, specialized=False):
            if isinstance(node, ops.Variable):
                return ops.constant(value := self._widened(node.numpy()), value.dtype)
            if node.primitive is assign_p:
                return ops.stop_gradient(operands[1])
            if node.primitive is track_average_p:
                return operands[0]
            if node.primitive is is_learning_p:
                return ops.constant(learning_now(node.inputs))
            if node.primitive is random_key_p:
                return ops.constant(derive_key(len(self.done)), dtypes.INT64)
            attrs = {name: self._widened(value) for name, value in node.attrs.items()}
            return node.primitive(*operands, name=node.name, **attrs)

    def _widened(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.of([value])[0]
        if type(value) is tuple:
            return tuple(map(self._widened, value))
        if isinstance(value, np.dtype) and value.kind == "f":
            return dtypes.FLOAT64
        if isinstance(value, np.ndarray) and value.dtype.kind == "f":
            return value.astype(dtypes.FLOAT64)
        return value


def _slope(total: Callable[[], Any], array: Array, at: int, step: float) -> float:
    middle, sides = array.flat[at], []
    for moved in (middle + step, middle - step):
        array.flat[at] = moved
        sides.append(float(total()))
    array.flat[at] = middle
    return (sides[0] - sides[1]) / (2 * step)


def _compare(
    name: str, slopes: Array, chosen: Array, measured: Array, rtol: float, atol: float
) -> None:
    claimed = slopes.flat[chosen]
    with np.errstate(invalid="ignore"):
        excess = np.abs(claimed - measured) - (atol + rtol * np.abs(measured))
    if wrong := np.count_nonzero(~(excess <= 0)):
        worst = np.argmax(excess)  # A NaN counts as the largest.
        element = tuple(map(int, np.unravel_index(chosen[worst], slopes.shape)))
        raise GraphError(
            f"At {user_site()}: the gradient for {name} is wrong in {wrong} of {len(chosen)} "
            f"elements checked. At the worst, {element}, it is {claimed[worst]:.8g}, but finite "
            f"differences give {measured[worst]:.8g}. If the function has a kink there, as relu "
            "has at 0, check it at another point."
        )
