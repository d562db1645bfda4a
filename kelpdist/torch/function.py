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
from kelpdist.torch.problems import Problem, refusal
from kelpdist.torch.python_state import Snapshot, Write


@dataclass(frozen=True)
class Task:
    """What the user asked for. Without an optimizer, the function is only evaluated."""

    model: torch.nn.Module
    function: Callable[..., Any]
    optimizer: torch.optim.Optimizer | None
    clip_norm: float | None

    def snapshot(self, names: set[str] | None = None) -> Snapshot:
        return Snapshot([self.model, self.function], names)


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
        self._writes: list[Write] = []

    def takes(self, call: Call) -> bool:
        return call.floats(self._openness) == self._floats

    def returned_tensors(self, *tensors: torch.Tensor) -> list[Any]:
        leaves: list[Any] = []
        nests.builder(self._call(tensors), leaves)
        return leaves

    def _call(self, tensors: Sequence[torch.Tensor]) -> Any:
        leaves = self._openness.leaves(tensors, self._floats)
        args, kwargs = nests.rebuild_arguments(self._structure, leaves)
        with torch.inference_mode(False), torch.enable_grad():
            returned = self._task.function(self._task.model, *args, **kwargs)
        if self._task.optimizer is not None:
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

        generators = _python_generators()
        with torch.inference_mode(False):
            trace = tracing.trace(results, self.inputs)
        if _python_generators() != generators:
            what = "random numbers from Python or numpy. Draw them with torch, or pass them in"
            trace.problems.append(Problem(what, self._site))
        trace.problems += [Problem(what, self._site) for what in self._refused_writes()]
        return trace

    def _refused_writes(self) -> Iterator[str]:
        for _, key, old, new in self._writes:
            if isinstance(new, (torch.nn.Module, torch.nn.Parameter)):
                yield f"'{key}', which it creates as it runs. Call the model once before"
            elif type(old) in (int, float) and type(new) in (int, float):
                yield f"the Python number '{key}', which it changes. Keep that in a buffer"

    def refuse_growing_lists(self, run_eagerly: Callable[[], object], before: Snapshot) -> None:
        """Only a second call tells them from lists that the function clears and fills again."""
        lists = [write.container for write in self._writes if write.key is python_state.WHOLE]
        if not lists:
            return
        try:
            run_eagerly()
            lengths = list(map(len, lists))
            run_eagerly()
            if lengths != list(map(len, lists)):
                what = "a Python list that grows with each call. Return the values instead"
                raise refusal([Problem(what, self._site)])
        finally:
            before.undo()

    def finish(self, values: list[Any]) -> Any:
        """Makes the function's writes with these results, and returns what it would."""
        for at in self._with_history if self._task.optimizer is not None else ():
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


def _python_generators() -> Hashable:
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), *position
