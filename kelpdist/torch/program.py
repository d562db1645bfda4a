"""One trace of a user's function as kelpdist's ops, with the conditions under which it holds."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx

from kelpdist import autodiff, ops
from kelpdist.errors import ArgumentError, UnsupportedError
from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.random import random_key_p
from kelpdist.runtime.session import Session
from kelpdist.torch import backward, checking, optimizers, tracing
from kelpdist.torch.borrowing import Loan, as_array
from kelpdist.torch.calls import Call, Openness, array_type
from kelpdist.torch.conditions import Conditions
from kelpdist.torch.function import Function, Task
from kelpdist.torch.problems import Problem, refusal
from kelpdist.torch.python_state import Snapshot
from kelpdist.torch.translation import translate


class Refused(Exception):
    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = problems


class _Result(NamedTuple):
    """Where a value of the graph comes from: one of the fetches, or else a constant."""

    fetch: int | None
    constant: Any
    dtype: torch.dtype | None  # None for a Python number, such as a size.


def build(task: Task, call: Call) -> "Program":
    """The most general program that can be had. Which one that is depends on this call alone."""
    before = task.snapshot()
    if lazy := [x for x in before.tensors if torch.nn.parameter.is_lazy(x)]:
        what = f"{len(lazy)} parameters of lazy modules. Call the model once to create them"
        raise refusal([Problem(what)])
    if torch.is_autocast_enabled("cpu"):
        raise refusal(
            [Problem("torch.autocast around the call. Pass precision='bfloat16' instead")]
        )
    standing: list[Problem] = []
    if task.optimizer is not None:
        standing += [
            *backward.module_hooks(before.modules),
            *optimizers.problems_of(task.optimizer),
        ]
    *general, exact = dict.fromkeys(call.openings())
    for openness in general:
        try:
            return Program(task, call, openness, before, standing)
        except Exception:  # If it is the user's own error, the last attempt shows it most plainly.
            continue
    try:
        return Program(task, call, exact, before, standing)
    except Refused as refused:
        raise refusal(refused.problems) from None


class Program:
    def __init__(
        self, task: Task, call: Call, openness: Openness, before: Snapshot, standing: list[Problem]
    ) -> None:
        self._task, self._openness = task, openness
        self._function = Function(task, call, openness)
        trace = self._function.trace(before)
        problems = [*standing, *trace.problems]
        for pair in zip(trace.captured, trace.reached, strict=True):
            problems += backward.problems_of(*pair) if task.optimizer is not None else ()
        foreign = [x.dtype for x in trace.captured if array_type(x.dtype) is None]
        problems += [Problem(f"a tensor of {x}. Call model.float()") for x in foreign]
        if trace.module is None or foreign or not all(x.is_cpu for x in trace.captured):
            raise Refused(problems)

        self.is_checked = False
        self._module, self._changed = trace.module, trace.changed
        self._requires_grad = trace.requires_grad
        grad = torch.ops.kelpdist.grad.default
        self._differentiates = any(node.target is grad for node in trace.module.graph.nodes)
        self.graph = Graph()
        with self.graph.as_default():
            named = itertools.chain(task.model.named_parameters(), task.model.named_buffers())
            names = {id(tensor): name for name, tensor in named}
            self.loans = [Loan(x, names.get(id(x), "tensor")) for x in trace.captured]
            self._placeholders = [_placeholder(*x) for x in enumerate(self._function.inputs)]
            outputs, refusals = self._translate(trace.module)
            problems += [Problem(x.reason, x.node.meta.get("site", "")) for x in refusals]
            if problems:
                raise Refused(problems)
            self._assemble(trace, outputs)
        self.conditions = Conditions(task, trace)  # Only now, as translating may pin a size.

    def _translate(self, module: fx.GraphModule) -> tuple[list[Any], list[Any]]:
        captured = [loan.in_torch_order(loan.variable) for loan in self.loans]
        return translate(module, [*self._placeholders, *captured])

    def _assemble(self, trace: tracing.Trace, outputs: list[Any]) -> None:
        """An argument that is changed in place is not written back, as the caller's batch stays."""
        count, first = len(outputs) - len(trace.changed), len(self._placeholders)
        new_values: dict[Tensor, Tensor] = {}
        for at, value in zip(trace.changed, outputs[count:], strict=True):
            if at >= first:
                loan = self.loans[at - first]
                new_values[loan.variable] = loan.in_memory_order(value)
        self.update = None
        if self._task.optimizer is not None:
            self.update = self._differentiate(trace, outputs[0], new_values)
            new_values |= self.update.new_values

        self.fetches: list[Tensor] = []
        self._results = []
        for value, like in zip(outputs[:count], _output_values(self._module), strict=False):
            dtype = like.dtype if isinstance(like, torch.Tensor) else None
            if isinstance(value, Tensor):
                self._results.append(_Result(len(self.fetches), None, dtype))
                self.fetches.append(value)
            else:
                self._results.append(_Result(None, value, dtype))
        self.all_loans = [*self.loans, *(self.update.loans if self.update else ())]
        self.written = [loan for loan in self.all_loans if loan.variable in new_values]
        _refuse_overlaps(self.written)
        assignments = [ops.assign(x.variable, new_values[x.variable]) for x in self.written]
        self.fetches.append(ops.group(*assignments))
        self.is_random = any(x.primitive is random_key_p for x in topological(self.fetches))
        self.sparse_tables = {self.loans[at - first] for at in _sparse_tables(self._module, first)}

    def _differentiate(
        self, trace: tracing.Trace, loss: Tensor, new_values: dict[Tensor, Tensor]
    ) -> optimizers.Update:
        optimizer: Any = self._task.optimizer
        reached = {id(x.tensor): x for x, yes in zip(self.loans, trace.reached, strict=True) if yes}
        trained = [
            (number, loan, new_values.get(loan.variable, loan.variable))
            for number, group in enumerate(optimizer.param_groups)
            for parameter in group["params"]
            if (loan := reached.pop(id(parameter), None)) is not None
        ]
        gradients = autodiff.gradients(loss, [x.variable for _, x, _ in trained]) if trained else []
        # PyTorch gives zeros behind an op such as `round`, and no gradient to a last bias if the
        # loss has only derivatives of the result.
        found = [
            (parameter, ops.zeros_like(parameter[2]) if gradient is None else gradient)
            for parameter, gradient in zip(trained, gradients, strict=True)
            if gradient is not None or not self._differentiates
        ]
        if not found:
            raise ArgumentError(
                "The loss has no gradient for any of the optimizer's parameters. Was the optimizer "
                "made for another model, are they all frozen, or is the loss detached?"
            )
        update = optimizers.Update(optimizer)
        update.apply([x for x, _ in found], [x for _, x in found], self._task.clip_norm)
        return update

    def takes(self, call: Call) -> bool:
        return self._function.takes(call) and self.conditions.allow_sizes(call.sizes)

    def borrow(self) -> bool:
        """Points the variables at PyTorch's tensors. True if any has moved."""
        moves = [*map(Loan.take, self.loans, self.conditions.captured)]
        if self.update is not None:
            moves += map(Loan.take, self.update.loans, self.update.tensors())
        return any(moves)

    def feeds(self, call: Call) -> dict[Tensor, Any]:
        feeds = dict(zip(self._placeholders, call.values(self._openness), strict=True))
        if self.update is not None:
            feeds[self.update.settings] = self.update.values()
        return feeds

    def finish(self, arrays: Sequence[Any]) -> Any:
        """Does what is left to Python after a run, and returns the function's results."""
        if self.update is not None:
            self.update.finish()
        torch.autograd.graph.increment_version([loan.tensor for loan in self.written])
        values = [
            constant if fetch is None else _in_torch(arrays[fetch], dtype)
            for fetch, constant, dtype in self._results
        ]
        for at, requires_grad in self._requires_grad.items():
            self.loans[at].tensor.requires_grad_(requires_grad)
        return self._function.finish(values)

    def check(self, call: Call, session: Session) -> None:
        """Compares the loss, or else every result, and the new buffers with eager PyTorch's.

        It needs no other rank, and changes nothing.
        """
        with self.graph.as_default():
            steady = checking.without_randomness(self._module) or self._module
            outputs, _ = self._translate(steady)
        count = len(outputs) - len(self._changed)
        results = enumerate(self._results[: 1 if self.update else self._function.count_returned])
        returned = [at for at, result in results if result.dtype is not None]
        compared = {
            at: outputs[at]
            for at in (*returned, *range(count, len(outputs)))
            if isinstance(outputs[at], Tensor) and outputs[at].dtype.kind == "f"
        }
        batch = call.whole(self._openness)
        feeds = dict(zip(self._placeholders, map(as_array, batch), strict=True))
        for loan in self.loans:
            loan.copy_in()
        ours = session._run_alone([*compared.values()], feeds)

        before, tensors = self._task.snapshot(), [*batch, *self.conditions.captured]
        function = self._function.returned_tensors
        eager = checking.Eager(function, tensors, len(batch), self._changed, self._differentiates)

        def run(*nudge: Any) -> dict[int, Any]:
            try:
                results, new_values = eager.run(*nudge)
                return dict([*zip(returned, results, strict=False), *enumerate(new_values, count)])
            finally:
                before.undo()

        found = checking.first_difference(
            {at: np.asarray(x) for at, x in zip(compared, ours, strict=True)},
            run,
            session.precision,
        )
        if found is not None:
            at, mine, theirs = found
            what = "the loss" if self.update else f"result {at}"
            if at >= count and self._changed[at - count] >= len(batch):
                what = f"'{self.loans[self._changed[at - count] - len(batch)].variable.name}'"
            raise UnsupportedError(
                f"With randomness off, {what} has {mine:.7g} where eager PyTorch has {theirs:.7g}, "
                "so nothing was changed. The code is traced once, which freezes Python's values. "
                "If it reads a clock, an iterator or a file, pass that value as an argument. "
                "Otherwise this is a bug in kelpdist."
            )
        self.is_checked = True


def _placeholder(position: int, given: tracing.Input) -> Tensor:
    """The first axis is the batch, even if the trace holds for only one size of it."""
    sizes = [
        None if axis == 0 or (axis in given.open_axes and size > 1) else size
        for axis, size in enumerate(given.shape)
    ]
    sizes += [2] * given.dtype.is_complex
    dtype = array_type(given.dtype)
    assert dtype is not None
    return ops.placeholder(dtype, sizes, f"argument_{position}")


def _output_values(module: fx.GraphModule) -> list[Any]:
    results = module.graph.output_node().args[0]
    return [x.meta["val"] if isinstance(x, fx.Node) else x for x in results]


def _in_torch(array: Any, dtype: torch.dtype | None) -> Any:
    if dtype is None:
        return array.item()
    tensor = torch.from_numpy(np.asarray(array))
    return torch.view_as_complex(tensor) if dtype.is_complex else tensor.to(dtype)


def _sparse_tables(module: fx.GraphModule, first: int) -> list[int]:
    """The positions of the captured tensors that are looked up with ``sparse=True``."""
    return [
        at
        for at, table in enumerate(module.graph.find_nodes(op="placeholder"))
        if at >= first
        and any(
            isinstance(user.target, torch._ops.OpOverload)
            and checking.argument(user.target, user.args, user.kwargs, "sparse")
            for user in table.users
        )
    ]


def _refuse_overlaps(loans: Sequence[Loan]) -> None:
    spans = sorted((np.lib.array_utils.byte_bounds(x.array), x.variable.name) for x in loans)
    for ((_, end), first), ((start, stop), second) in itertools.pairwise(spans):
        if start < min(end, stop):
            what = (
                f"'{first}' and '{second}' share memory. Tie weights by using one Parameter twice"
            )
            raise Refused([Problem(f"two tensors that it changes, of which {what}")])
