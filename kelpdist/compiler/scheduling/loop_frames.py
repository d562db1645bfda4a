"""Gives a loop's arguments and results their memory, and makes its step from the body's plan.

A step of the loop writes each result straight into its slot of the stack. A state that is read for
all steps has a stack with one more slot, in which each step reads one and writes the next. Any
other state is overwritten in place.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from kelpdist.compiler.computation import Computation
from kelpdist.compiler.loops.joining import Joined
from kelpdist.compiler.outlined_loops import is_element
from kelpdist.compiler.plan import (
    MAX_FUSED_NODES,
    Buffer,
    Formula,
    Loop,
    Map,
    Plan,
    SimpleStep,
    View,
    simple,
)
from kelpdist.compiler.read_write_sets import same_elements, with_views
from kelpdist.compiler.scheduling.fusion import Fused, Group
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.linalg import matmul_p

# A product of so few rows reads its second operand in place, unless that is transposed. Copying it
# pays off after about so many steps.
_FEW_ROWS, _MANY_STEPS = 16, 16


class _Parameter(NamedTuple):
    view: View  # Outside the loop.
    buffer: Buffer  # What stands for it in the body.
    stride: int


class LoopFrame:
    def __init__(self, loop: Joined, operands: Sequence[View]) -> None:
        self._loop = loop
        self._inputs: list[_Parameter] = []
        self._outputs: list[_Parameter] = []
        self._before: list[SimpleStep] = []
        # In the body: where each argument lies, and where some values are to be written.
        self.arguments: dict[Tensor, View] = {}
        self.slots: list[View] = []
        self._values: list[Tensor] = []
        self._in_place: list[tuple[View, View]] = []  # A state, and its next value.
        # After the loop: by a value of the body, all its steps, and a state's final value.
        self._stacks: dict[Tensor, View] = {}
        self._finals: dict[Tensor, View] = {}

        weights = _best_read_dense(loop)
        for argument, operand in zip(loop.arguments, operands, strict=True):
            if argument in loop.next_states:
                self._add_state(argument, operand)
            elif is_element(argument):
                element = self._over_time(operand, self._inputs)
                self.arguments[argument] = replace(element, name=f"{operand.name}[t]")
            else:
                is_slow = argument in weights and operand.strides[-1] > 1
                whole = self._dense_copy(operand) if is_slow else operand
                self.arguments[argument] = _parameter(whole, 0, self._inputs)
        for value, all_steps, name in loop.results:
            if all_steps and value not in self._stacks:
                self._stacks[value] = View.fresh(value.dtype, (loop.count, *value.dims), name)
                self._write(value, self._over_time(self._stacks[value], self._outputs))

    @property
    def body(self) -> Computation:
        """Its results belong in the ``slots``."""
        return Computation(self._values, {})

    def result(self, number: int) -> View:
        value, all_steps, name = self._loop.results[number]
        return replace((self._stacks if all_steps else self._finals)[value], name=name)

    def steps(self, body: Plan) -> list[SimpleStep]:
        """Those that set the first states, and the loop."""
        steps = simple(body.steps)
        for view, slot in zip(body.results, self.slots, strict=True):
            steps += [] if same_elements(view, slot) else _copy(view, slot)
        for state, new in self._in_place:
            steps = _overwriting(steps, state, new)
        if not steps:
            return self._before
        views, parameters, strides = zip(*self._inputs, *self._outputs, strict=True)
        inputs, outputs = views[: len(self._inputs)], views[len(self._inputs) :]
        return [*self._before, Loop(steps, self._loop.count, inputs, outputs, parameters, strides)]

    def _add_state(self, state: Tensor, initial: View) -> None:
        loop, following = self._loop, self._loop.next_states[state]
        stacked = [x for x in loop.results if x.all_steps and x.value in {state, following}]
        final = [x for x in loop.results if not x.all_steps and x.value is state]
        name = ", ".join(x.name for x in (*stacked, *final))
        if stacked:
            history = View.fresh(state.dtype, (loop.count + 1, *state.dims), name)
            earlier, later = history[:-1,], history[1:,]
            old, new = (later, earlier) if loop.reverse else (earlier, later)
            self._stacks[state] = old
            self._stacks.setdefault(following, new)
            first, last = (loop.count, 0) if loop.reverse else (0, loop.count)
            start, self._finals[state] = _at(history, first), _at(history, last)
            stride = -history.strides[0] if loop.reverse else history.strides[0]
            current = _at(_parameter(history, stride, self._outputs), first)
            slot = replace(current, offset=current.offset + stride)
        else:
            start = self._finals[state] = View.fresh(state.dtype, state.dims, name)
            current = _parameter(start, 0, self._outputs)
            slot = View.fresh(state.dtype, state.dims)
            self._in_place.append((current, slot))
        previous = f"{following.name}[t{'+' if loop.reverse else '-'}1]"
        self._before += _copy(initial, replace(start, name=previous))
        self.arguments[state] = replace(current, name=previous)
        self._write(following, slot)

    def _dense_copy(self, view: View) -> View:
        self._before += _copy(view, dense := View.fresh(view.dtype, view.shape, view.name))
        return dense

    def _write(self, value: Tensor, slot: View) -> None:
        self._values.append(value)
        self.slots.append(replace(slot, name=value.name))

    def _over_time(self, stack: View, listed: list[_Parameter]) -> View:
        """The first step's slot."""
        stride, reverse = stack.strides[0], self._loop.reverse
        parameter = _parameter(stack, -stride if reverse else stride, listed)
        return _at(parameter, self._loop.count - 1 if reverse else 0)


def fuse_early(body: Fused) -> Fused:
    """Join each elementwise group to the one that gives it its last operand.

    Fusion puts a node as late as it can go, which leaves a state's next value in a loop of its own.
    """
    (work,), groups = body.rounds, list[Group]()
    made_by: dict[Tensor, int] = {}
    for group in work.groups:
        at = max((made_by.get(x, -1) for node in group for x in node.inputs), default=-1)
        both = [*groups[at], *group] if at >= 0 else []
        is_one_loop = all(x.primitive.expression and x.shape == group[0].shape for x in both)
        if both and is_one_loop and len(both) <= MAX_FUSED_NODES:
            groups[at] = both
        else:
            at = len(groups)
            groups.append(group)
        made_by.update(dict.fromkeys(group, at))
    return replace(body, rounds=[replace(work, groups=groups)])


def _best_read_dense(loop: Joined) -> set[Tensor]:
    """The matrices that are worth transposing once, ahead of the loop. That changes no bit."""
    values = [*loop.next_states.values(), *(each.value for each in loop.results)]
    products = (x for x in topological(values) if x.primitive is matmul_p and x.ndim == 2)
    return {x.inputs[1] for x in products if x.dims[0] <= _FEW_ROWS and loop.count >= _MANY_STEPS}


def _parameter(view: View, stride: int, listed: list[_Parameter]) -> View:
    """The view as the body sees it."""
    listed.append(_Parameter(view, buffer := Buffer(0), stride))
    return replace(view, buffer=buffer, offset=0)


def _at(stack: View, time: int) -> View:
    offset = stack.offset + time * stack.strides[0]
    return replace(stack, shape=stack.shape[1:], strides=stack.strides[1:], offset=offset)


def _copy(source: View, target: View) -> list[SimpleStep]:
    return [Map(Formula((source.dtype,), (), (0,)), [source], [target])] if source.size else []


def _overwriting(steps: list[SimpleStep], state: View, new: View) -> list[SimpleStep]:
    """Write the new value over the state, or if that is still read then, copy it in the end."""
    has_begun = False
    for step in steps:
        written = [x for x in step.outputs if x.buffer is new.buffer]
        read = [x for x in step.inputs if x.buffer is state.buffer]
        # An elementwise loop may write the very elements that it reads.
        forms = [(x.shape, x.strides, x.offset) for x in (*written, *read)]
        is_alike = isinstance(step, Map) and all(form == forms[0] for form in forms)
        if read and (has_begun or (written and not is_alike)):
            return [*steps, *_copy(new, state)]
        has_begun |= bool(written)

    def moved(view: View) -> View:
        return replace(view, buffer=state.buffer) if view.buffer is new.buffer else view

    return [with_views(step, moved) for step in steps]
