"""Warns of seeds, hyperparameters and constants that differ among ranks, where rank 0's win."""

import numbers
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from kelpdist import console
from kelpdist.comm.communicator import Communicator
from kelpdist.graph.dtypes import Array
from kelpdist.graph.sites import Site, user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.ops import Variable

USE_SWEEP = "To train with several values side by side, use kd.sweep."
_SHOWN = 4

_said: weakref.WeakKeyDictionary[Communicator, set[object]] = weakref.WeakKeyDictionary()


def check_seeds(comm: Communicator, seed: int) -> int:
    """Returns rank 0's. Like all the checks here, it is a collective call."""
    seeds = comm.all_gather_object(seed)
    if len(set(seeds)) > 1:
        _warn(comm, "seed", "the seed", seeds, user_site())
    return int(seeds[0])


def check_variables(comm: Communicator, variables: Sequence[Variable]) -> None:
    """Before they take rank 0's values.

    Whole weights may differ without a word, since rank 0 alone may have loaded them.
    """
    seed = variables[0].graph.random.seed if variables else 0
    mine = [[*_setting(each), _initializer(each)] for each in variables]
    seeds, described = zip(*comm.all_gather_object([seed, mine]), strict=True)
    if len(set(seeds)) > 1:
        _warn(comm, "seed", "the seed", seeds, user_site())
    for variable, copies in zip(variables, zip(*described, strict=True), strict=True):
        values, initial, initializers = zip(*copies, strict=True)
        if values[0] is None and any(values) and comm.rank == 0:
            values = (_in_words(variable.numpy()), *values[1:])
        # A rank that has not touched the variable loses nothing by taking rank 0's value.
        is_lost = [
            value not in (values[0], own) for value, own in zip(values, initial, strict=True)
        ]
        if any(is_lost) or (len(set(initial) - {None}) > 1 and len(set(values)) > 1):
            shown = [value or "unchanged" for value in values]
            _warn(comm, variable.site, f"'{variable.name}'", shown, variable.site)
        elif len(set(initializers) - {None}) > 1:
            what = f"the initializer of '{variable.name}'"
            _warn(comm, "initializer", what, initializers, variable.site)


def check_constants(comm: Communicator, differing: dict[Tensor, Array]) -> None:
    everyones = comm.all_gather_object([_in_words(value) for value in differing.values()])
    for node, values in zip(differing, zip(*everyones, strict=True), strict=True):
        _warn(comm, node.site, f"the constant '{node.name}'", values, node.site)


def _setting(variable: Variable) -> tuple[str | None, str | None]:
    """The value and the initial value of a number such as a learning rate, if it is new or set."""
    if variable.trainable or variable.shape != () or variable.replica_id:
        return None, None
    return _in_words(variable.numpy()), _in_words(np.asarray(variable._initial()))


def _initializer(variable: Variable) -> str | None:
    if (made_by := variable.drawn_by) is None or variable.replica_id:
        return None
    plain = (
        x for x in getattr(made_by, "__dict__", {}).items() if isinstance(x[1], (numbers.Real, str))
    )
    return f"{type(made_by).__name__}({', '.join(f'{name}={value}' for name, value in plain)})"


def _in_words(value: Array) -> str | None:
    return " ".join(str(value).split()) if value.size <= _SHOWN else None


def _warn(comm: Communicator, topic: object, what: str, values: Sequence[Any], site: Site) -> None:
    """Once a topic, since one hyperparameter may reach a run as dozens of values."""
    if topic in (said := _said.setdefault(comm, set())):
        return
    said.add(topic)
    listed = ", ".join(map(str, values[:_SHOWN])) + ", ..." * (len(values) > _SHOWN)
    console.warn(
        f"The ranks differ in {what}{'' if None in values else f': {listed}'}. They train one "
        f"model together, so all use rank 0's. {USE_SWEEP}",
        site,
    )
