"""Variables, their assignment and their initialization."""

from collections.abc import Iterable
from typing import Any

from kelpdist import ops
from kelpdist.compat.v1._arguments import refuse, unsupported
from kelpdist.compat.v1._state import GraphKeys, add_to_collections, as_tensorflow1, get_collection
from kelpdist.errors import ArgumentError
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Runner, Tensor


class Variable(ops.Variable):
    """kelpdist's variable, with the arguments and methods of TensorFlow's."""

    __slots__ = ()

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Iterable[str] | None = None,
        validate_shape: bool = True,
        caching_device: Any = None,
        name: str | None = None,
        variable_def: Any = None,
        dtype: DTypeLike | None = None,
        expected_shape: Any = None,
        import_scope: Any = None,
        constraint: Any = None,
        use_resource: bool | None = None,
        synchronization: Any = None,
        aggregation: Any = None,
        shape: Any = None,
    ) -> None:
        refuse(
            "a variable",
            validate_shape=not validate_shape,
            variable_def=variable_def,
            import_scope=import_scope,
            constraint=constraint,
            synchronization=synchronization,
            aggregation=aggregation,
        )
        if initial_value is None:
            raise ArgumentError(f"At {user_site()}: a variable needs an initial_value.")
        trainable = trainable is None or bool(trainable)
        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
        trainable |= GraphKeys.TRAINABLE_VARIABLES in keys
        if trainable and GraphKeys.GLOBAL_VARIABLES not in keys:
            raise unsupported(
                "a trainable variable outside GraphKeys.GLOBAL_VARIABLES",
                "Add that key to collections, or pass trainable=False.",
            )
        as_tensorflow1()
        super().__init__(initial_value, trainable, name=name, dtype=dtype)
        self.graph.collections[GraphKeys.GLOBAL_VARIABLES].remove(self)
        if shape is not None and shapes.as_shape(shape) != self.shape:
            raise unsupported(f"a variable of shape {shape} whose value has the shape {self.shape}")
        add_to_collections([key for key in keys if key != GraphKeys.TRAINABLE_VARIABLES], self)

    def eval(self, session: Runner | None = None) -> Any:  # type: ignore[override]
        """Unlike a tensor's ``eval``, this takes the session first."""
        return super().eval(session=session)

    def load(self, value: Any, session: Runner | None = None) -> None:
        self.set_value(value)

    def read_value(self) -> Tensor:
        return ops.identity(self)

    def value(self) -> Tensor:
        return ops.identity(self)

    def assign(
        self,
        value: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Tensor:
        assigned = ops.assign(self, value, name)
        return assigned if read_value else ops.group(assigned)

    def assign_add(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Tensor:
        return self.assign(self + delta, use_locking, name, read_value)

    def assign_sub(
        self,
        delta: Any,
        use_locking: bool = False,
        name: str | None = None,
        read_value: bool = True,
    ) -> Tensor:
        return self.assign(self - delta, use_locking, name, read_value)


def assign(
    ref: ops.Variable,
    value: Any,
    validate_shape: bool | None = None,
    use_locking: bool | None = None,
    name: str | None = None,
) -> Tensor:
    refuse("assign", validate_shape=validate_shape is False)
    return ops.assign(ref, value, name)


def assign_add(
    ref: ops.Variable, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    return ops.assign_add(ref, value, name)


def assign_sub(
    ref: ops.Variable, value: Any, use_locking: bool | None = None, name: str | None = None
) -> Tensor:
    return ops.assign_sub(ref, value, name)


def global_variables(scope: str | None = None) -> list[ops.Variable]:
    return get_collection(GraphKeys.GLOBAL_VARIABLES, scope)


def local_variables(scope: str | None = None) -> list[ops.Variable]:
    return get_collection(GraphKeys.LOCAL_VARIABLES, scope)


def trainable_variables(scope: str | None = None) -> list[ops.Variable]:
    return get_collection(GraphKeys.TRAINABLE_VARIABLES, scope)


def moving_average_variables(scope: str | None = None) -> list[ops.Variable]:
    return get_collection(GraphKeys.MOVING_AVERAGE_VARIABLES, scope)


def all_variables() -> list[ops.Variable]:
    return global_variables()


def variables_initializer(var_list: Iterable[ops.Variable], name: str = "init") -> Tensor:
    return ops.variables_initializer(var_list, name)


def local_variables_initializer() -> Tensor:
    return variables_initializer(local_variables())
