"""How this layer reads TensorFlow's arguments, and refuses what it does not have."""

import numbers
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from kelpdist import checks
from kelpdist.errors import ArgumentError, UnsupportedError
from kelpdist.graph.primitive import is_constant
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor

_NO_EAGER_MODE = "There is no eager mode: build the graph, and run it in a tf.Session."
_NO_ESTIMATORS = "There are no estimators: write the loop with a tf.Session, or use kelpdist.Model."
_INSTEAD = {
    **dict.fromkeys(
        ["tf.enable_eager_execution", "tf.enable_v2_behavior", "tf.contrib.eager"], _NO_EAGER_MODE
    ),
    "tf.GradientTape": f"{_NO_EAGER_MODE} Differentiate with tf.gradients.",
    **dict.fromkeys(["tf.estimator", "tf.feature_column", "tf.contrib.learn"], _NO_ESTIMATORS),
    "tf.case": "Nest calls of tf.cond.",
    "tf.data": "Feed arrays, or the batches of a kelpdist.data.DataLoader.",
    "tf.keras": "Keras's layers and models are kelpdist.layers and kelpdist.Model.",
    "tf.TensorArray": "To collect a value from each step of a loop, use tf.scan or tf.map_fn.",
}


def missing_names(module: str) -> Callable[[str], NoReturn]:
    """The ``__getattr__`` of a module of this layer."""
    prefix = module.replace("kelpdist.compat.v1", "tf")

    def refuse_name(name: str) -> NoReturn:
        hint = checks.suggestion(name, sys.modules[module].__all__)
        hint = f" {_INSTEAD[path]}" if (path := f"{prefix}.{name}") in _INSTEAD else hint
        # With a name of None, Python adds no suggestion of its own from the module's imports.
        raise AttributeError(
            f"{prefix}.{name} is not supported by kelpdist.compat.v1.{hint} "
            f"{prefix}.__all__ lists the names that are.",
            name=None,
        )

    return refuse_name


def unsupported(what: str, instead: str = "") -> UnsupportedError:
    return UnsupportedError(
        f"At {user_site()}: {what} is not supported by kelpdist.compat.v1. {instead}".rstrip()
    )


def refuse(function: str, **arguments: Any) -> None:
    """Raise if any of these arguments, which would change the result, was given."""
    for name, value in arguments.items():
        if value is not None and value is not False:
            raise unsupported(f"the argument {name} of {function}", "Leave it out.")


def either(**spellings: Any) -> Any:
    """The value of an argument that has an old name and a new one."""
    given = {name: value for name, value in spellings.items() if value is not None}
    if len(given) > 1:
        raise ArgumentError(f"At {user_site()}: pass only one of {' and '.join(given)}.")
    return next(iter(given.values()), None)


def known(name: str, value: Any) -> Any:
    """An argument that TensorFlow takes as any tensor, and kelpdist only as a constant."""
    if not isinstance(value, Tensor):
        return value
    if not is_constant(value):
        raise unsupported(f"a computed tensor as {name}", "Pass a Python value.")
    return value.attrs["value"].tolist()


def as_seed(seed: Any) -> Any:
    """TensorFlow also takes negative seeds."""
    return int(seed) % 2**64 if isinstance(seed, numbers.Integral) else seed
