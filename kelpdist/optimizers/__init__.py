"""Optimizers, with Keras's names, arguments and formulas."""

from collections.abc import Callable
from typing import Any

from kelpdist import checks
from kelpdist.optimizers.adam import Adam
from kelpdist.optimizers.optimizer import Optimizer
from kelpdist.optimizers.sgd import SGD, Momentum

__all__ = ["SGD", "Adam", "Momentum", "Optimizer", "get"]

BY_NAME: dict[str, Callable[..., Optimizer]] = {"sgd": SGD, "momentum": Momentum, "adam": Adam}


def get(identifier: Any) -> Optimizer:
    """An optimizer as it is, or one with default settings from its name."""
    if isinstance(identifier, Optimizer):
        return identifier
    name = identifier.lower() if isinstance(identifier, str) else identifier
    return checks.one_of("optimizer", name, BY_NAME)()
