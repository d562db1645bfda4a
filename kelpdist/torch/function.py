"""The Python side of a program: how the user's function is called, and what it leaves behind."""

import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensor

from kelpdist.errors import ArgumentError
from kelpdist.torch import nests, python_state, tracing
from kelpdist.torch.calls import Call, Openness
from kelpdist.torch.code import defining_line
from kelpdist.torch.problems import Problem
from kelpdist.torch.python_state import Snapshot, Write

_NUMBERS = {int, float, torch.SymInt, torch.SymFloat}
_GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


@dataclass(frozen=True)
class Task:
    """What the user asked for. Without an optimizer, the function is only evaluated."""

    model: torch.nn.Module
    function: Callable[..., Any]
    optimizer: torch.optim.Optimizer | None
    clip_norm: float | None

    def snapshot(self, names: set[str] | None = None) -> Snapshot:
        return Snapshot([self.model, self.function, *_GLOBAL_HOOKS], names)


class Function:
    """The task's function on a flat list of tensors, for calls like this one.

    Its results are the tensors and sizes that it returns, and then those that it stores in Python's
    objects. Tracing takes all such writes back, and ``finish`` makes them after each step.
    """

    def __init__(self, task: Task, call: Call, openness: Openness) -> None:
        self._task, self._openness, self._site = task, openness, defining_line(task.function)
        self._structure, self._floats = call.structure, call.floats(openness)
        self.inputs = call.inputs(openness)
        self.count_returned = 0
        self._trains = task.optimizer is not None
        self._writes: list[Write] = []

    def takes(self, call: Call) -> bool:
        return call.floats(self._openness) == self._floats

    def returned_tensors(self, *tensors: torch.Tensor) -> list[Any]:
        """On real tensors, sizes are plain integers, and so are not among these."""
        leaves: list[Any] = []
        nests.builder(self._call(tensors), leaves)
        return leaves

    def _call(self, tensors: Sequence[torch.Tensor]) -> Any:
        leaves = self._openness.leaves(tensors, self._floats)
        args, kwargs = nests.rebuild_arguments(self._structure, leaves)
        with torch.inference_mode(False), torch.enable_grad():
            returned = self._task.function(self._task.model, *args, **kwargs)
        if self._trains:
            _check_loss(returned)
        return returned

    def trace(self, before: Snapshot) -> tracing.Trace:
        def results(*tensors: torch.Tensor) -> list[Any]:
            try:
                returned = self._call(tensors)
            finally:
                self._writes = before.undo()
            leaves: list[Any] = []
            self._build_returned = nests.builder(returned, leaves)
            self.count_returned = len(leaves)
            self._build_written = [nests.builder(x.new, leaves, FakeTensor) for x in self._writes]
            stored = enumerate(leaves[self.count_returned :], self.count_returned)
            self._with_history = [at for at, x in stored if getattr(x, "requires_grad", False)]
            return leaves

        states = _random_states(before)
        with torch.inference_mode(False):
            trace = tracing.trace(results, self.inputs, self._trains)
            refused = [*self._created_parts(), *self._endless_writes(before)]
        if _random_states(before) != states:
            refused.append(
                "random numbers from Python or numpy. Draw them with torch, or pass them in"
            )
        trace.problems += [Problem(what, self._site) for what in refused]
        return trace

    def _created_parts(self) -> Iterator[str]:
        for write in self._writes:
            if isinstance(write.new, (torch.nn.Module, torch.nn.Parameter)):
                yield f"'{write.key}', which it creates as it runs. Call the model once before"

    def _endless_writes(self, before: Snapshot) -> list[str]:
        """Counters and growing lists. Only a second call tells them from what is set anew."""
        found: list[str] = []

        def twice(*tensors: torch.Tensor) -> list[Any]:
            try:
                self._call(tensors)
                between = self._task.snapshot()
                self._call(tensors)
                found.extend(filter(None, map(_as_endless, between.undo())))
                if between.has_changed_array():
                    found.append("a numpy array that it changes in each call. Use a buffer")
            finally:
                before.undo()
            return []

        if any(map(_as_endless, self._writes)) or before.has_changed_array():
            tracing.trace(twice, self.inputs, self._trains)
        return found

    def finish(self, values: list[Any]) -> Any:
        """Makes the function's writes with these results, and returns what it would."""
        for at in self._with_history if self._trains else ():
            # As in eager PyTorch, it stems from a parameter, so no later loss may depend on it.
            with torch.enable_grad():
                values[at] = torch.nn.Parameter(values[at]).view_as(values[at])
        for write, rebuild in zip(self._writes, self._build_written, strict=True):
            python_state.store(write.container, write.key, rebuild(values))
        return self._build_returned(values)


def _check_loss(returned: Any) -> None:
    loss = returned[0] if isinstance(returned, (tuple, list)) and returned else returned
    if not isinstance(loss, torch.Tensor):
        what = f"a {type(loss).__name__}"
    elif not loss.is_floating_point() or loss.numel() != 1:
        what = f"a tensor of {loss.dtype} and shape {tuple(loss.shape)}"
    else:
        return
    raise ArgumentError(
        f"loss_fn must return a tensor of one float, or a tuple that starts with it; got {what}."
    )


def _as_endless(write: Write) -> str | None:
    """What is wrong with this write, if every call makes one like it."""
    if write.key is python_state.WHOLE and len(write.new) > len(write.old):
        return "a Python list that grows with each call. Return the values instead"
    if {type(write.old), type(write.new)} <= _NUMBERS and str(write.old) != str(write.new):
        return f"the Python number '{write.key}', which it changes. Keep that in a buffer"
    return None


def _random_states(snapshot: Snapshot) -> list[Hashable]:
    def state(source: Any) -> Hashable:
        if isinstance(source, np.random.Generator):
            return repr(source.bit_generator.state)
        return repr(source.getstate() if hasattr(source, "getstate") else source.get_state())

    seeded = [x for x in snapshot.generators if not isinstance(x, random.SystemRandom)]
    return list(map(state, [random, np.random, *seeded]))
