"""Variables, and the ops that change them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from kelpdist.errors import GraphError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType, DTypeLike
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.primitive import Primitive, constant_p, derived_from, evaluate
from kelpdist.graph.shapes import Dims, Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.graph.traversal import rewrite, topological
from kelpdist.memory.limits import allocating
from kelpdist.memory.storage import Storage
from kelpdist.memory.streaming import Source, Streamed, spans, streamed
from kelpdist.ops.effects import effect
from kelpdist.ops.loops import unroll
from kelpdist.ops.random import random_key_p, stream_offset
from kelpdist.ops.sources import (
    common_dtype,
    convert_to_tensor,
    convert_together,
    holds_tensor,
    placeholder_p,
)

variable_p = Primitive("variable", shape=lambda: None)
_serials = itertools.count()  # Variables are numbered in the order of their making.


class Variable(Tensor):
    """A tensor that keeps its value from run to run, and from session to session.

    It takes its initial value on first use. Under mpirun, every rank takes rank 0's value at the
    next run that uses the variable.

    Args:
        initial_value: An array, a tensor that needs no feeds, or a function that returns either.
            It fixes the variable's shape.
        trainable: Whether optimizers update the variable by default.
        name: The variable's name, which is numbered if it is taken.
        dtype: The variable's type, by default that of ``initial_value``.
    """

    __slots__ = ("_initial", "_storage", "drawn_by", "frozen", "replica_id", "serial", "trainable")
    _collection = "variables"  # Where the graph lists it.
    is_shareable = True  # Whether the ranks of a machine may hold a large one once between them.

    def __init__(
        self,
        initial_value: TensorLike | Recipe | Callable[[], TensorLike | Recipe],
        trainable: bool = True,
        *,
        name: str | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if callable(initial_value):
            initial_value = initial_value()
        if not isinstance(initial_value, Recipe):
            initial_value = _recipe_for(initial_value, dtype)
        graph = get_default_graph()
        name = graph.unique_name(name or "Variable")
        super().__init__(
            variable_p, (), {}, initial_value.shape, initial_value.dtype, graph, name, user_site()
        )
        self.shape = shapes.ShapeList(self.sizes)
        self.trainable, self.serial = trainable, next(_serials)
        self.frozen = False  # Set by a frozen layer, on weights that were never trainable too.
        # The number by which all ranks know this variable, or 0 while its value may differ
        # from rank 0's.
        self.replica_id = 0
        self.drawn_by: object = None  # The initializer of a layer's weight.
        self._initial: Callable[[], Array] = initial_value.make
        self._storage: Storage | None = None
        graph.tensors[name] = self
        graph.collections[self._collection].append(self)

    @property
    def storage(self) -> Storage:
        """The memory that holds the value, for sessions and back ends. It is made on first use."""
        return self._storage or self._allocate(self._initial)

    @property
    def _is_allocated(self) -> bool:
        return self._storage is not None

    def _blank_storage(self) -> Storage:
        """``storage``, for a caller that will overwrite all of it."""
        return self._storage or self._allocate(None)

    def _allocate(self, make: Callable[[], Array] | None) -> Storage:
        need = math.prod(self.dims) * self.dtype.itemsize, f"The variable {self.label}"
        with allocating(*need):
            value = make and make()
        with allocating(*need):
            storage = Storage(self.dims, self.dtype) if value is None else Storage.holding(value)
        self._storage = self._storage or storage  # Another thread may have been faster.
        return self._storage

    def _streamed(self) -> Streamed:
        """The value, uncopied, for a caller that is done with it before the next run."""
        shape, dtype = self.dims, self.dtype
        return Streamed(shape, dtype, lambda at, stop: self.storage.peek().reshape(-1)[at:stop])

    def _load(self, value: Source) -> None:
        """``set_value``, a piece at a time, for a value of the right shape and kind."""
        flat, source = self._blank_storage().to_change().reshape(-1), streamed(value)
        self.replica_id = 0
        for start, stop in spans(source.size, source.dtype):
            flat[start:stop] = dtypes.as_array(source.read(start, stop), self.dtype)

    @property
    def initializer(self) -> Tensor:
        """An op that sets the variable back to its initial value."""
        return initialize_p(self)

    def numpy(self) -> Array:
        """A copy of the current value. It needs no session, so one rank may ask alone."""
        return self.storage.read()

    def set_value(self, value: ArrayLike) -> None:
        """Change the value at once, without a session.

        Args:
            value: An array of the variable's shape, which is converted to its type.
        """
        checked = self.checked(value)
        self._blank_storage().write(checked)
        self.replica_id = 0

    def checked(self, value: ArrayLike) -> Array:
        """``value`` as an array that this variable can hold, or an error if it does not fit."""
        array = dtypes.as_array(value, self.dtype)
        if array.shape != self.shape:
            raise ShapeError(
                f"{self.label} has the shape {self.shape}, so it cannot take a value of shape "
                f"{array.shape}."
            )
        return array

    def reset(self) -> None:
        """Go back to the initial value at once, without a session."""
        if self._storage is not None:
            self.set_value(self._initial())

    def initialized_value(self) -> Tensor:
        """The variable itself. In another's initial value, it stands for its own initial value."""
        return self

    def assign(self, value: TensorLike) -> Tensor:
        """Short for ``kd.assign(self, value)``."""
        return assign(self, value)

    def assign_add(self, value: TensorLike) -> Tensor:
        """Short for ``kd.assign_add(self, value)``."""
        return assign_add(self, value)

    def assign_sub(self, value: TensorLike) -> Tensor:
        """Short for ``kd.assign_sub(self, value)``."""
        return assign_sub(self, value)


class Recipe:
    """An initial value that is made anew when needed, so that large ones are not held twice."""

    def __init__(self, shape: Dims, dtype: DType, make: Callable[[], Array]) -> None:
        self.shape, self.dtype, self.make = shape, dtype, make


def _recipe_for(value: TensorLike, dtype: DTypeLike | None) -> Recipe:
    if not holds_tensor(value):
        array = dtypes.as_argument(value, dtype).copy()
        return Recipe(array.shape, array.dtype, lambda: array)
    value = convert_to_tensor(value, dtype)
    nodes = topological([value])
    for node in nodes:
        if node.primitive is placeholder_p:
            raise GraphError(
                f"At {user_site()}: a variable's initial value cannot depend on the placeholder "
                f"{node.label}. Start from zeros and call set_value, or run kd.assign."
            )
    keys = [node for node in nodes if node.primitive is random_key_p]
    run_key = get_default_graph().random.draw("initial values") if keys else 0

    def specialized() -> Tensor:
        with derived_from(value):
            known: dict[Tensor, Tensor] = {
                node: constant_p(value=node._initial())
                for node in nodes
                if isinstance(node, Variable)
            }
            for ordinal, key in enumerate(keys):
                shared = run_key if key.attrs["seed"] is None else 0
                known[key] = constant_p(value=np.array(shared + stream_offset(key, ordinal)))
            return rewrite([value], lambda node, new: node.primitive(*new, **node.attrs), known)[0]

    shape = specialized().dims if value.shape is None or None in value.shape else value.dims
    return Recipe(shape, value.dtype, lambda: evaluate(*unroll([specialized()])))


def _assigned_shape(variable: Tensor, value: Tensor) -> Shape | None:
    if not shapes.compatible(variable.shape, value.shape):
        raise ShapeError(
            f"cannot assign a value of shape {value.shape} to '{variable.name}', whose shape is "
            f"{variable.shape}."
        )
    return variable.shape


assign_p = Primitive(
    "assign",
    shape=_assigned_shape,
    dtype=lambda *operands: common_dtype(operands),
    gradient=lambda *_: None,
    lower=lambda node: node.inputs[1],
)
initialize_p = effect("initialize")


def assign(ref: Variable, value: TensorLike, name: str | None = None) -> Tensor:
    """An op that gives a variable a new value at the end of a run that fetches it.

    All reads in that run see the old value. Two assignments to one variable in a run are an error.

    Args:
        ref: The variable.
        value: The new value, of the variable's shape and type.
        name: The result's name.

    Returns:
        A tensor with the new value.
    """
    if not isinstance(ref, Variable):
        raise GraphError(f"At {user_site()}: only a Variable can be assigned to, not {ref!r}.")
    return assign_p(*convert_together(ref, value), name=name)


def assign_add(ref: Variable, value: TensorLike, name: str | None = None) -> Tensor:
    """Short for ``assign(ref, ref + value)``.

    Args:
        ref: The variable.
        value: What to add.
        name: The result's name.
    """
    return assign(ref, ref + value, name)


def assign_sub(ref: Variable, value: TensorLike, name: str | None = None) -> Tensor:
    """Short for ``assign(ref, ref - value)``.

    Args:
        ref: The variable.
        value: What to subtract.
        name: The result's name.
    """
    return assign(ref, ref - value, name)


def global_variables() -> list[Variable]:
    """All variables of the default graph, in the order in which they were made."""
    return list(get_default_graph().collections["variables"])


def trainable_variables() -> list[Variable]:
    """Those of ``global_variables()`` that are trainable."""
    return [variable for variable in global_variables() if variable.trainable]


def variables_initializer(var_list: Iterable[Variable], name: str | None = None) -> Tensor:
    """An op that sets variables back to their initial values.

    Args:
        var_list: The variables.
        name: The op's name.
    """
    return initialize_p(*var_list, name=name or "init")


def global_variables_initializer() -> Tensor:
    """An op that resets all variables made so far. They initialize on first use without it."""
    return variables_initializer(global_variables())
