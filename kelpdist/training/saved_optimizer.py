"""The optimizer's class and arguments, as part of a saved model. Its state is for checkpoints."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from kelpdist import nesting, optimizers
from kelpdist.optimizers import Optimizer

_PLAIN = (bool, int, float, str, np.number, type(None))


def describe(optimizer: Optimizer | None) -> dict[str, Any] | None:
    """``None`` unless its arguments tell all. A schedule would start again, so it is left out."""
    kind = type(optimizer)
    if optimizer is None or kind not in optimizers.BY_NAME.values() or optimizer._spared:
        return None
    args, kwargs = optimizer._arguments
    _self, *names = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    arguments = dict(zip(names, args, strict=False)) | kwargs
    arguments["learning_rate"] = optimizer.learning_rate
    if not all(isinstance(each, _PLAIN) for each in nesting.leaves(arguments)):
        return None
    return {"class": kind.__name__, "arguments": arguments}


def rebuild(entry: Mapping[str, Any] | None) -> Optimizer | None:
    """One that this version lacks is left out: the model then trains on after ``compile``."""
    if entry is None or (kind := optimizers.BY_NAME.get(entry["class"].lower())) is None:
        return None
    return kind(**entry["arguments"])
