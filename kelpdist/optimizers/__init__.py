"""Optimizers, with Keras's names, arguments and formulas.

In the update rules, ``w`` is a weight, ``g`` its gradient after clipping, ``rate`` the step's
learning rate, and ``t`` the step's number, from 1. All other state is kept for each element of
``w``, and starts at 0 unless the rule says otherwise.
"""

from collections.abc import Callable
from typing import TypeAlias

from kelpdist import checks
from kelpdist.optimizers import schedules
from kelpdist.optimizers.adam import AdaBound, Adam, AdamW, AMSBound, AMSGrad
from kelpdist.optimizers.adaptive import Adadelta, Adagrad, RMSprop
from kelpdist.optimizers.lbfgs import LBFGS
from kelpdist.optimizers.lion import Lion
from kelpdist.optimizers.muon import Muon
from kelpdist.optimizers.optimizer import Optimizer
from kelpdist.optimizers.sgd import SGD, Momentum, Nesterov

# fmt: off
__all__ = [
    "LBFGS", "SGD", "AMSBound", "AMSGrad", "AdaBound", "Adadelta", "Adagrad", "Adam", "AdamW",
    "Lion", "Momentum", "Muon", "Nesterov", "Optimizer", "RMSprop", "get", "schedules",
]

BY_NAME: dict[str, Callable[..., Optimizer]] = {
    "sgd": SGD, "momentum": Momentum, "nesterov": Nesterov, "adagrad": Adagrad,
    "adadelta": Adadelta, "rmsprop": RMSprop, "adam": Adam, "adamw": AdamW, "amsgrad": AMSGrad,
    "adabound": AdaBound, "amsbound": AMSBound, "lion": Lion, "muon": Muon, "lbfgs": LBFGS,
}
# fmt: on

# An optimizer, or the name of one.
OptimizerLike: TypeAlias = str | Optimizer


def get(identifier: OptimizerLike) -> Optimizer:
    """The optimizer that the ``optimizer`` argument of ``Model.compile`` stands for.

    Args:
        identifier: An optimizer, which is returned as it is; or the name of a class of this module,
            in upper or lower case, such as ``"adam"``, for one with default arguments.
    """
    if isinstance(identifier, Optimizer):
        return identifier
    name = identifier.lower() if isinstance(identifier, str) else identifier
    return checks.one_of("optimizer", name, BY_NAME)()
