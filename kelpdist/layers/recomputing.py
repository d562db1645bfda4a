"""``kd.recompute``. It only marks calls; ``compiler/recomputation.py`` does the work."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from kelpdist import console, nesting
from kelpdist.errors import ArgumentError
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.primitive import is_constant
from kelpdist.graph.regions import Switch, region
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer

Function = TypeVar("Function", bound=Callable[..., Any])


def recompute(fn: Function) -> Function:
    """Trade time for memory: drop activations, and compute them again in the backward pass.

    This is also called gradient checkpointing. Of each call, a training step keeps only the inputs
    and the outputs. No bit of any result changes: dropout has the same masks both times, and moving
    averages are updated once. Mark each block of a deep model, and not the whole model.

    Args:
        fn: A layer, or a function or method that builds tensors. It may take and return anything,
            and use or make variables and layers.

    Returns:
        For a function, one that takes its place, so that this can be a decorator. For a layer, the
        same layer: all its calls are now recomputed, also those in models that are built already.
    """
    if isinstance(fn, Layer):
        _mark(fn)
        return cast(Function, fn)
    if not callable(fn) or isinstance(fn, type):
        raise ArgumentError(
            f"At {user_site()}: recompute takes a layer or a function, as in "
            f"kd.recompute(block)(x); got {fn!r}."
        )

    @functools.wraps(fn)
    def recomputed(*args: Any, **kwargs: Any) -> Any:
        given = [x for x in nesting.leaves([args, kwargs]) if isinstance(x, Tensor)]
        graph = next((x.graph for x in given if not is_constant(x)), get_default_graph())
        with region(graph, Switch(is_on=True)):
            return fn(*args, **kwargs)

    return cast(Function, recomputed)


def _mark(layer: Layer) -> None:
    switch = layer._recomputing
    if switch.was_read and not switch.is_on:
        console.warn(
            f"The layer '{layer.name}' has been trained already, by steps that keep its "
            "activations. For recompute to count, call compile again, or open a new Session.",
            user_site(),
        )
    switch.is_on = True
