"""One trace of a user's function as kelpdist's ops, with the conditions under which it holds."""

import itertools
import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch._subclasses import FakeTensor

from kelpdist import autodiff, ops
from kelpdist.errors import ArgumentError, UnsupportedError
from kelpdist.graph.graph import Graph
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.random import random_key_p
from kelpdist.runtime.session import Session
from kelpdist.torch import checking, nests, optimizers, python_state, tracing
from kelpdist.torch.borrowing import Loan, as_array
from kelpdist.torch.calls import Call, Openness, array_type
from kelpdist.torch.code import defining_line, mentioned_names
from kelpdist.torch.problems import Problem, refusal
from kelpdist.torch.python_state import Snapshot, Write
from kelpdist.torch.translation import translate


@dataclass(frozen=True)
class Task:
    """What the user asked for. Without an optimizer, the function is only evaluated."""

    model: torch.nn.Module
    function: Callable[..., Any]
    optimizer: torch.optim.Optimizer | None
    clip_norm: float | None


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
    before = Snapshot([task.model, task.function])
    if lazy := [x for x in before.tensors if torch.nn.parameter.is_lazy(x)]:
        what = f"{len(lazy)} parameters of lazy modules. Call the model once to create them"
        raise refusal([Problem(what)])
    # These stay whatever is traced.
    standing = [*_module_problems(before)]
    standing += optimizers.problems_of(task.optimizer) if task.optimizer else []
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
        self._structure, self._floats = call.structure, call.floats(openness)
        self._inputs = call.inputs(openness)
        trace = self._trace(before)
        problems = [*standing, *trace.problems, *self._tensor_problems(trace)]
        if trace.module is None or any(array_type(x.dtype) is None for x in trace.captured):
            raise Refused(problems)

        self.is_checked = False
        self._module, self._changed = trace.module, trace.changed
        self._graph = Graph()
        with self._graph.as_default():
            named = itertools.chain(task.model.named_parameters(), task.model.named_buffers())
            names = {id(tensor): name for name, tensor in named}
            self.loans = [Loan(x, names.get(id(x), "tensor")) for x in trace.captured]
            self._placeholders = [_placeholder(*x) for x in enumerate(self._inputs)]
            outputs, refusals = self._translate(trace.module)
            problems += [Problem(x.reason, x.node.meta.get("site", "")) for x in refusals]
            if problems:
                raise Refused(problems)
            self._assemble(trace, outputs)

        self._allows = trace.guard()  # Only now, as translating may pin a size.
        self._optimizer_form = task.optimizer and optimizers.form_of(task.optimizer)
        self._forms = _forms(trace.captured)
        self._first = self._state = Snapshot(
            [task.model, task.function], mentioned_names(trace.codes)
        )
        found = {id(tensor): at for at, tensor in enumerate(self._state.tensors)}
        self._found_at = [found.get(id(tensor)) for tensor in trace.captured]
        self._captured = trace.captured

    def _call_function(self, tensors: Sequence[Any]) -> Any:
        leaves = self._openness.leaves(tensors, self._floats)
        args, kwargs = nests.rebuild_arguments(self._structure, leaves)
        with torch.inference_mode(False), torch.enable_grad():
            returned = self._task.function(self._task.model, *args, **kwargs)
        if self._task.optimizer is not None:
            _check_loss(returned)
        return returned

    def _trace(self, before: Snapshot) -> tracing.Trace:
        """What the function writes to Python's objects is taken back, and joins its results."""
        self._writes: list[Write] = []

        def function(*tensors: torch.Tensor) -> list[Any]:
            try:
                returned = self._call_function(tensors)
            finally:
                self._writes = before.undo()
            leaves: list[Any] = []
            self._build_returned = nests.builder(returned, leaves)
            self._count_returned = len(leaves)
            self._build_written = [nests.builder(x.new, leaves, FakeTensor) for x in self._writes]
            self._stored_with_gradient = [
                at
                for at, leaf in enumerate(leaves)
                if at >= self._count_returned
                and isinstance(leaf, FakeTensor)
                and leaf.requires_grad
            ]
            return leaves

        generators = _python_generators()
        with torch.inference_mode(False):
            trace = tracing.trace(function, self._inputs)
        site = defining_line(self._task.function)
        if _python_generators() != generators:
            what = "random numbers from Python or numpy. Draw them with torch, or pass them in"
            trace.problems.append(Problem(what, site))
        for _, key, old, new in self._writes:
            if isinstance(new, (torch.nn.Module, torch.nn.Parameter)):
                what = f"'{key}', which it creates as it runs. Call the model once before"
                trace.problems.append(Problem(what, site))
            elif type(old) in (int, float) and type(new) in (int, float):
                what = f"the Python number '{key}', which it changes. Keep that in a buffer"
                trace.problems.append(Problem(what, site))
        return trace

    def _tensor_problems(self, trace: tracing.Trace) -> Iterator[Problem]:
        for tensor, is_reached in zip(trace.captured, trace.reached, strict=True):
            if array_type(tensor.dtype) is None:
                yield Problem(f"a tensor of {tensor.dtype}. Call model.float(), and see precision=")
            if self._task.optimizer is None:
                continue
            for hook in _gradient_hooks(tensor):
                yield Problem("a hook on a parameter's gradient", defining_line(hook))
            if is_reached and not tensor.is_leaf:
                yield Problem(
                    "a tensor that was computed from parameters before the step. Compute it "
                    "within the loss function, or detach it"
                )

    def _translate(self, module: fx.GraphModule) -> tuple[list[Any], list[Any]]:
        captured = [loan.in_torch_order(loan.variable) for loan in self.loans]
        return translate(module, [*self._placeholders, *captured])

    def _assemble(self, trace: tracing.Trace, outputs: list[Any]) -> None:
        """An argument that is changed in place is not written back, as the caller's batch stays."""
        count, first = len(outputs) - len(trace.changed), len(self._inputs)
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
        loans = [*self.loans, *(self.update.loans if self.update else ())]
        self.written = [loan for loan in loans if loan.variable in new_values]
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
        if not trained:
            raise ArgumentError(
                "The loss has no gradient for any of the optimizer's parameters. Was the optimizer "
                "made for another model, are they all frozen, or is the loss detached?"
            )
        variables = [loan.variable for _, loan, _ in trained]
        gradients = zip(autodiff.gradients(loss, variables), variables, strict=True)
        update = optimizers.Update(optimizer)
        dense = [ops.zeros_like(x) if gradient is None else gradient for gradient, x in gradients]
        update.apply(trained, dense, self._task.clip_norm)
        return update

    def fits(self, call: Call) -> bool:
        return call.floats(self._openness) == self._floats and self._allows(call.sizes)

    def is_current(self) -> bool:
        """Whether the trace still holds for Python's values. If so, it follows their tensors."""
        if not self._state.is_current():
            state = self._state.taken_again()
            if state.signature != self._first.signature:
                return False
            self._state = state
            self._captured = [
                old if at is None else state.tensors[at]
                for old, at in zip(self._captured, self._found_at, strict=True)
            ]
        optimizer = self._task.optimizer
        is_same = optimizer is None or optimizers.form_of(optimizer) == self._optimizer_form
        return is_same and _forms(self._captured) == self._forms

    def borrow(self) -> bool:
        """Points the model's variables at its tensors. True if any has moved."""
        return any([*map(Loan.take, self.loans, self._captured)])

    def feeds(self, call: Call) -> dict[Tensor, Any]:
        return dict(zip(self._placeholders, call.values(self._openness), strict=True))

    def deliver(self, arrays: Sequence[Any]) -> Any:
        values = [
            constant if fetch is None else _in_torch(arrays[fetch], dtype)
            for fetch, constant, dtype in self._results
        ]
        for at in self._stored_with_gradient if self.update else ():
            # No leaf, as in eager PyTorch, so a later step that would need its history is refused.
            with torch.enable_grad():
                values[at] = values[at].requires_grad_().view_as(values[at])
        for write, rebuild in zip(self._writes, self._build_written, strict=True):
            python_state.store(write.container, write.key, rebuild(values))
        return self._build_returned(values)

    def check(self, call: Call, session: Session) -> None:
        """Compares the loss, or else every result, and the new buffers with eager PyTorch's.

        It needs no other rank, and changes nothing.
        """
        with self._graph.as_default():
            steady = checking.without_randomness(self._module) or self._module
            outputs, _ = self._translate(steady)
        count = len(outputs) - len(self._changed)
        returned = range(1 if self.update else self._count_returned)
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

        before = Snapshot([self._task.model, self._task.function])

        def function(*tensors: torch.Tensor) -> list[Any]:
            leaves: list[Any] = []
            nests.builder(self._call_function(tensors), leaves)
            return [*leaves, *[None] * count][:count]

        differentiates = any(
            node.target is torch.ops.kelpdist.grad.default for node in self._module.graph.nodes
        )
        tensors = [*batch, *self._captured]
        eager = checking.Eager(function, tensors, len(batch), self._changed, differentiates)

        def run(*nudge: Any) -> list[Any]:
            try:
                return eager.run(*nudge)
            finally:
                before.undo()

        if any(write.key is python_state.WHOLE for write in self._writes):
            self._refuse_growing_lists(eager, before)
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
                "If it reads a clock, an iterator or a generator of random numbers, pass that "
                "value as an argument. Otherwise this is a bug in kelpdist."
            )
        self.is_checked = True

    def _refuse_growing_lists(self, eager: checking.Eager, before: Snapshot) -> None:
        lists = [write.container for write in self._writes if write.key is python_state.WHOLE]
        try:
            lengths = [(eager.run(), list(map(len, lists)))[1] for _ in range(2)]
        finally:
            before.undo()
        if lengths[0] != lengths[1]:
            what = "a Python list that grows with each call. Return the values, and append outside"
            raise refusal([Problem(what, defining_line(self._task.function))])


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


def _module_problems(state: Snapshot) -> Iterator[Problem]:
    everywhere = torch.nn.modules.module
    hooks = [everywhere._global_backward_hooks, everywhere._global_backward_pre_hooks]
    hooks += [x for m in state.modules for x in (m._backward_hooks, m._backward_pre_hooks)]
    for hook in itertools.chain.from_iterable(each.values() for each in hooks):
        yield Problem("a module's backward hook", defining_line(getattr(hook, "hook", hook)))


def _gradient_hooks(tensor: torch.Tensor) -> list[Any]:
    kinds = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [hook for hooks in kinds if hooks for hook in hooks.values()]


def _forms(tensors: Sequence[torch.Tensor]) -> list[Hashable]:
    return [
        (
            x.shape,
            x.dtype,
            x.requires_grad,
            not (x._backward_hooks or x._post_accumulate_grad_hooks),
        )
        for x in tensors
    ]


def _python_generators() -> Hashable:
    _, words, *position = np.random.get_state()
    return random.getstate(), np.asarray(words).tobytes(), *position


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
