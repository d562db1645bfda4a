"""Name scopes, variable scopes, and the sharing of variables by name."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from kelpdist import checks, ops
from kelpdist.compat.v1 import initializers
from kelpdist.compat.v1._arguments import refuse
from kelpdist.compat.v1._state import GraphKeys, add_to_collection, state_of
from kelpdist.compat.v1._variables import Variable
from kelpdist.errors import ArgumentError, GraphError, ShapeError
from kelpdist.graph import dtypes, graph, shapes
from kelpdist.graph.dtypes import DType, DTypeLike
from kelpdist.graph.sites import user_site
from kelpdist.nn import regularizers
from kelpdist.nn.initializers import get as named_initializer


class _Reuse(enum.Enum):
    AUTO_REUSE = 1


AUTO_REUSE = _Reuse.AUTO_REUSE


@dataclass
class VariableScope:
    """The prefix and the defaults that ``get_variable`` uses."""

    name: str = ""
    reuse: Any = False
    initializer: Any = None
    regularizer: Any = None
    dtype: Any = dtypes.FLOAT32
    original_name_scope: str = ""

    def reuse_variables(self) -> None:
        self.reuse = True

    def inside(self, name: str) -> str:
        return f"{self.name}/{name}" if self.name else name


def name_scope(
    name: str | None, default_name: str | None = None, values: Any = None
) -> AbstractContextManager[str]:
    return graph.name_scope((default_name if name is None else name) or "")


def get_variable_scope() -> VariableScope:
    scopes = state_of(graph.get_default_graph()).scopes
    if not scopes:
        scopes.append(VariableScope())
    return scopes[-1]


def variable_scope(
    name_or_scope: str | VariableScope | None,
    default_name: str | None = None,
    values: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    custom_getter: Any = None,
    reuse: Any = None,
    dtype: DTypeLike | None = None,
    use_resource: bool | None = None,
    constraint: Any = None,
    auxiliary_name_scope: bool = True,
) -> AbstractContextManager[VariableScope]:
    """Prefix the names of ``get_variable``. A string nests; a scope from before is entered anew."""
    refuse(
        "variable_scope",
        partitioner=partitioner,
        custom_getter=custom_getter,
        constraint=constraint,
    )
    if name_or_scope is None and (default_name is None or reuse):
        raise ArgumentError(
            f"At {user_site()}: variable_scope needs a name, or else a default_name and no reuse."
        )
    given = {
        "reuse": reuse or None,
        "initializer": initializer,
        "regularizer": regularizer,
        "dtype": dtype,
    }
    settings = {name: value for name, value in given.items() if value is not None}
    return _entered(name_or_scope, default_name or "", settings, auxiliary_name_scope)


@contextmanager
def _entered(
    name_or_scope: str | VariableScope | None,
    default_name: str,
    settings: dict[str, Any],
    auxiliary_name_scope: bool,
) -> Iterator[VariableScope]:
    state, outer = state_of(graph.get_default_graph()), get_variable_scope()
    if isinstance(name_or_scope, VariableScope):
        scope, label = replace(name_or_scope, **settings), name_or_scope.name.rpartition("/")[2]
        uses_after = state.scope_uses.copy()
    else:
        label = _unused_name(default_name) if name_or_scope is None else name_or_scope
        scope, uses_after = replace(outer, name=outer.inside(label), **settings), None

    with graph.name_scope(label) if label and auxiliary_name_scope else nullcontext() as prefix:
        if uses_after is None:
            scope.original_name_scope = prefix or outer.original_name_scope
        state.scope_uses[scope.name] += 1
        state.scopes.append(scope)
        try:
            yield scope
        finally:
            state.scopes.pop()
            # The default names inside count from the start again, so that a reuse finds them.
            if uses_after is not None:
                state.scope_uses = uses_after
            else:
                for name in [n for n in state.scope_uses if n.startswith(scope.name + "/")]:
                    del state.scope_uses[name]


def _unused_name(default_name: str) -> str:
    uses, outer = state_of(graph.get_default_graph()).scope_uses, get_variable_scope()
    name, number = default_name, 0
    while uses[outer.inside(name)]:
        number += 1
        name = f"{default_name}_{number}"
    return name


def get_variable(
    name: str,
    shape: Any = None,
    dtype: DTypeLike | None = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool | None = None,
    collections: Any = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    use_resource: bool | None = None,
    custom_getter: Any = None,
    constraint: Any = None,
    synchronization: Any = None,
    aggregation: Any = None,
) -> ops.Variable:
    """A new variable in the current scope or, if that reuses, the one made there before."""
    refuse(
        "get_variable",
        partitioner=partitioner,
        validate_shape=not validate_shape,
        custom_getter=custom_getter,
        constraint=constraint,
        synchronization=synchronization,
        aggregation=aggregation,
    )
    scope, variables = get_variable_scope(), state_of(graph.get_default_graph()).variables
    name, shape = scope.inside(name), None if shape is None else shapes.as_shape(shape)
    if initializer is not None and not callable(initializer):
        initializer = ops.convert_to_tensor(initializer, dtype)
        dtype = initializer.dtype
    dtype = dtypes.as_dtype(scope.dtype if dtype is None else dtype)
    if name in variables:
        return _shared(variables[name], scope, shape, dtype)
    if scope.reuse and scope.reuse is not AUTO_REUSE:
        raise GraphError(
            f"At {user_site()}: variable {name!r} does not exist, or was not made by get_variable."
            f"{checks.suggestion(name, variables)} To make it here, pass reuse=tf.AUTO_REUSE."
        )

    initializer = scope.initializer if initializer is None else initializer
    initial = _initial_value(name, initializer, shape, dtype)
    with graph.name_scope(""):
        variable = Variable(initial, trainable, collections, name=name, dtype=dtype, shape=shape)
    variables[name] = variable
    _add_penalty(variable, regularizer or scope.regularizer)
    return variable


def _add_penalty(variable: ops.Variable, regularizer: Any) -> None:
    if regularizer is not None:
        with graph.name_scope(f"{variable.name}/Regularizer/"):
            if (penalty := regularizer(variable)) is not None:
                add_to_collection(GraphKeys.REGULARIZATION_LOSSES, penalty)


def layer_scope(name: Any, kind: str, reuse: Any) -> AbstractContextManager[VariableScope]:
    """Layers without a name are numbered by their kind. One that reuses takes the first."""
    return variable_scope(kind if name is None and reuse else name, kind, reuse=reuse)


def layer_variable(
    name: str, shape: Any, dtype: Any, initializer: Any, regularizer: Any, trainable: bool
) -> ops.Variable:
    """A layer takes Keras's names too, and its regularizer counts beside the scope's."""
    is_new = get_variable_scope().inside(name) not in state_of(graph.get_default_graph()).variables
    if isinstance(initializer, str):
        initializer = named_initializer(initializer)
    variable = get_variable(name, shape, dtype, initializer, trainable=trainable)
    if is_new:
        _add_penalty(variable, regularizers.get(regularizer))
    return variable


class Scoped:
    """A layer or a cell, whose variables lie in the scope that its first call has chosen."""

    _scope: VariableScope | None = None

    @property
    def variables(self) -> list[ops.Variable]:
        if self._scope is None:
            return []
        named, prefix = state_of(graph.get_default_graph()).variables, self._scope.inside("")
        return [variable for name, variable in named.items() if name.startswith(prefix)]

    @property
    def trainable_variables(self) -> list[ops.Variable]:
        return [variable for variable in self.variables if variable.trainable]


def _shared(variable: ops.Variable, scope: VariableScope, shape: Any, dtype: DType) -> ops.Variable:
    if not scope.reuse:
        raise GraphError(
            f"At {user_site()}: variable {variable.label} already exists. To share it, pass "
            "reuse=True or reuse=tf.AUTO_REUSE to variable_scope."
        )
    if not shapes.compatible(shape, variable.shape) or dtype != variable.dtype:
        raise GraphError(
            f"At {user_site()}: cannot share {variable.label}, {variable.dtype} of shape "
            f"{variable.shape}, as {dtype} of shape {shape}. Ask for it as it was made."
        )
    return variable


def _initial_value(name: str, initializer: Any, shape: Any, dtype: DType) -> Any:
    if initializer is None:
        initializer = initializers.glorot_uniform if dtype.kind == "f" else initializers.zeros
    if not callable(initializer):
        if shape is not None:
            raise ArgumentError(
                f"At {user_site()}: the initializer of {name!r} is a value, so leave the shape out."
            )
        return initializer
    if isinstance(initializer, type):
        initializer = initializer()
    parameters = inspect.signature(initializer).parameters
    if not parameters:
        return initializer()
    if shape is None or None in shape:
        raise ShapeError(
            f"At {user_site()}: the new variable {name!r} needs a full shape, got {shape}."
        )
    if isinstance(initializer, initializers.Initializer):
        return initializer.recipe(shape, dtype)
    extra = {"partition_info": None} if "partition_info" in parameters else {}
    return initializer(list(shape), dtype=dtype, **extra)
