"""The ``training`` flag, which layers hand down to the layers inside them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from kelpdist import ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes
from kelpdist.graph.graph import get_default_graph, name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor

Flag: TypeAlias = bool | Tensor

_flag: ContextVar[Flag | None] = ContextVar("training", default=None)


@contextmanager
def within(training: Any) -> Iterator[None]:
    """``None`` keeps the flag of the enclosing layer."""
    token = _flag.set(_flag.get() if training is None else _checked(training))
    try:
        yield
    finally:
        _flag.reset(token)


def _checked(training: Any) -> Flag:
    if isinstance(training, (bool, np.bool_)):
        return bool(training)
    is_flag = isinstance(training, Tensor) and training.shape in ((), None)
    if not is_flag or training.dtype != dtypes.BOOL:
        raise ArgumentError(
            f"At {user_site()}: training is True, False or a boolean scalar tensor, such as "
            f"kd.placeholder_with_default(False, shape=[]); got {training!r}."
        )
    if training not in (flags := training.graph.collections["training flags"]):
        flags.append(training)
    return training


def current() -> Flag:
    """Where nobody gave a flag: the graph's own, which is false except within ``Model.fit``."""
    if (flag := _flag.get()) is not None:
        return flag
    own = get_default_graph().collections["default training flag"]
    if not own:
        with name_scope(""):
            own.append(_checked(ops.placeholder_with_default(False, (), name="training")))
    return own[0]


def choose(training: Flag, in_training: Callable[[], Tensor], otherwise: Tensor) -> Tensor:
    """A fed flag is part of the plan, so a step computes only the branch that it takes."""
    if isinstance(training, Tensor):
        return ops.where(training, in_training(), otherwise)
    return in_training() if training else otherwise
