"""The steps of a loop's iterations, on the memory that they really use."""

from collections.abc import Callable
from dataclasses import replace

from kelpdist.compiler.plan import Barrier, BlockLoop, Loop, SimpleStep, Step, View, on_views


def iteration(loop: Loop, number: int) -> list[Step]:
    def placed(view: View) -> View:
        first, stride = _in_first_iteration(loop, view)
        return replace(first, offset=first.offset + number * stride)

    return [_with_views(step, placed) for step in loop.body]


def for_all_iterations(loop: Loop, step: Step) -> list[View]:
    """The inputs and outputs of a step of the body, with a first axis for the iterations."""
    found = (_in_first_iteration(loop, view) for view in (*step.inputs, *step.outputs))
    return [replace(x, shape=(loop.count, *x.shape), strides=(by, *x.strides)) for x, by in found]


def first_two(loop: Loop) -> tuple[list[Step], list[Step]]:
    """From these, a back end can tell how the arguments of its kernels move."""
    return iteration(loop, 0), iteration(loop, min(1, loop.count - 1))


def written_out(loop: Loop) -> list[Step]:
    """For a back end that cannot repeat the body by itself, as it leaves a step to numpy."""
    return [step for number in range(loop.count) for step in iteration(loop, number)]


def temporaries(loop: Loop) -> list[View]:
    views = [view for step in loop.body for view in (*step.inputs, *step.outputs)]
    views += [step.scratch for step in loop.body if isinstance(step, BlockLoop)]
    return [view for view in views if view.buffer not in loop.parameters]


def _in_first_iteration(loop: Loop, view: View) -> tuple[View, int]:
    """And by how many elements the view moves with each."""
    if view.buffer not in loop.parameters:
        return view, 0
    at = loop.parameters.index(view.buffer)
    whole = (*loop.inputs, *loop.outputs)[at]
    return replace(view, buffer=whole.buffer, offset=whole.offset + view.offset), loop.strides[at]


def _with_views(step: Step, change: Callable[[View], View]) -> Step:
    def changed(step: SimpleStep) -> SimpleStep:
        return on_views(step, [*map(change, (*step.inputs, *step.outputs))])

    assert not isinstance(step, Barrier)
    if not isinstance(step, BlockLoop):
        return changed(step)
    body = [x._replace(step=changed(x.step), short=changed(x.short)) for x in step.body]
    inputs, outputs = [*map(change, step.inputs)], [*map(change, step.outputs)]
    return replace(step, body=body, inputs=inputs, outputs=outputs)
