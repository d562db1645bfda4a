"""Makes a class of ``tf.layers`` from its function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from kelpdist import ops
from kelpdist.compat.v1._arguments import refuse
from kelpdist.compat.v1._scopes import Scoped, layer_scope
from kelpdist.errors import ArgumentError
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike

_OF_A_CALL = ("inputs", "training", "reuse")


class Layer(Scoped):
    """Holds its function's arguments. The first call makes the variables, and later ones share."""

    _function: ClassVar[Callable[..., Tensor]]
    __signature__: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        try:
            self._arguments = self.__signature__.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise ArgumentError(f"At {user_site()}: {type(self).__name__}: {error}.") from None
        others = self._arguments.pop("kwargs", {})
        self._reuse = others.pop("_reuse", None)
        refuse(type(self).__name__, **others)

    def __call__(self, inputs: TensorLike, training: Any = False) -> Tensor:
        function, given = type(self)._function, dict(self._arguments)
        takes = inspect.signature(function).parameters
        if "training" in takes:
            given["training"] = training
        if "reuse" in takes:
            given["reuse"] = self._scope is not None or self._reuse
            if self._scope is None:
                with layer_scope(given.get("name"), function.__name__, self._reuse) as self._scope:
                    pass
            given["name"] = self._scope
        return function(inputs, **given)

    apply = __call__

    weights, trainable_weights = Scoped.variables, Scoped.trainable_variables

    def __getattr__(self, name: str) -> ops.Variable:
        """Each variable is an attribute, as ``kernel`` is."""
        for variable in self.variables:
            if variable.name.rpartition("/")[2] == name:
                return variable
        raise AttributeError(f"{type(self).__name__} has no {name}, or has not been called yet.")


def as_class(name: str, function: Callable[..., Tensor], last: Sequence[str] = ()) -> type[Layer]:
    """It takes the function's arguments in their order, but those in ``last`` after the others."""
    own = inspect.signature(function).parameters
    order = [*(x for x in own if x not in (*_OF_A_CALL, *last)), *last]
    others = inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)
    members = {
        "__doc__": Layer.__doc__,
        "__module__": function.__module__,
        "__signature__": inspect.Signature([*(own[x] for x in order), others]),
        "_function": staticmethod(function),
    }
    return type(name, (Layer,), members)
