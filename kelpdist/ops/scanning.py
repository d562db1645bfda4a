"""A loop over time as one node of the user's graph. Specializing opens it: see ``loops.py``.

The operands of a ``scan`` are its sequences (time first), its initial states, and then whatever
else its cell uses. The cell is plain data, so it is saved and hashed like any other attribute.
It numbers its values: one for each operand, and then one for each instruction.

The node itself has no value. ``scan_steps`` reads any value of the cell for all steps, which is
also how the backward pass gets at those of the forward pass, and ``scan_state`` a final state.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

from kelpdist.errors import GraphError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.graph import Graph
from kelpdist.graph.primitive import PRIMITIVES, Primitive
from kelpdist.graph.randomness import derive_key
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import made_since, topological
from kelpdist.ops import broadcasting, loops, static
from kelpdist.ops.debugging import debug_print, debug_print_p, loose_prints
from kelpdist.ops.effects import NO_ARRAY
from kelpdist.ops.random import random_key_p
from kelpdist.ops.variables import assign_p

# A primitive's name, the numbers of its operands, and its attributes.
Instruction: TypeAlias = tuple[str, tuple[int, ...], tuple[tuple[str, Any], ...]]
# (an element of each sequence, the states) -> (outputs, the next states)
Step: TypeAlias = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]

# Stands for an element or a state while a cell is recorded.
_argument_p = Primitive("scan_argument", lambda shape, dtype: shape, lambda shape, dtype: dtype)
# How many loops that redraw are being recorded, one within the other.
_depth: ContextVar[int] = ContextVar("depth", default=0)


def scan(
    step: Step,
    sequences: Sequence[Tensor],
    states: Sequence[Tensor],
    reverse: bool = False,
    redraw: bool = False,
) -> tuple[list[Tensor], list[Tensor]]:
    """Each output for all steps, in the order of the sequences, and the final states.

    The step's random ops draw the same numbers at each step, unless ``redraw`` is set.
    """
    if redraw:
        numbers = broadcasting.range(static.size_of(sequences[0], 0), dtype=INT64)
        step, sequences = functools.partial(_redrawing, step), [*sequences, numbers]
    with recording(graph := sequences[0].graph):
        elements, current = list(map(element_of, sequences)), list(map(stand_in, states))
        known = len(loose_prints(graph))
        outputs, following = step(elements, current)
        loose = loose_prints(graph)[known:]
        inner = _dependents(dict.fromkeys([*elements, *current]), [*outputs, *following, *loose])
        if assignments := [node for node in inner if node.primitive is assign_p]:
            raise GraphError(
                f"{assignments[0].label} assigns to a variable within a loop, whose steps cannot. "
                "Carry the value in the loop's state, and assign it afterwards."
            )
        prints = [node for node in inner if node.primitive is debug_print_p]
        stacked, finals = close_loop(
            dict(zip(elements, sequences, strict=True)),
            dict(zip(current, states, strict=True)),
            following,
            [*outputs, *(node.inputs[-1] for node in prints)],
            reverse,
        )
        # A step cannot print. Its values are printed after the loop, for all steps at once.
        loose_prints(graph)[known:] = [node for node in loose if node not in prints]
        for node, steps in zip(prints, stacked[len(outputs) :], strict=True):
            debug_print(steps, node.attrs["message"])
        return stacked[: len(outputs)], finals


def _redrawing(
    step: Step, elements: list[Tensor], states: list[Tensor]
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Build a step whose random keys move with its number, which is the last element."""
    *elements, number = elements
    depth = _depth.get()
    known, token = len(number.graph.tensors), _depth.set(depth + 1)
    try:
        outputs, following = step(elements, states)
    finally:
        _depth.reset(token)
    made = made_since(number.graph, known)
    # Nested loops have unlike strides, so no two pairs of steps add up to one key.
    shift = number * (derive_key("scan", depth) >> 32)
    moved = {key: key + shift for key in made if key.primitive is random_key_p}
    for node in set(made).intersection(topological([*outputs, *following])):
        node.inputs = tuple(moved.get(x, x) for x in node.inputs)
    return outputs, following


def stand_in(like: Tensor) -> Tensor:
    return _argument_p(shape=like.shape, dtype=like.dtype)


def is_stand_in(node: Tensor) -> bool:
    return node.primitive is _argument_p


def element_of(sequence: Tensor) -> Tensor:
    return _argument_p(shape=sequence.sizes[1:], dtype=sequence.dtype)


@contextmanager
def recording(graph: Graph) -> Iterator[None]:
    """What is built from stand-ins here leaves the graph again, as it has no value outside."""
    known = len(graph.tensors)
    with graph.as_default():
        yield
    made = made_since(graph, known)
    arguments = dict.fromkeys(node for node in made if node.primitive is _argument_p)
    for node in set(made).intersection([*arguments, *_dependents(arguments, made)]):
        del graph.tensors[node.name]


def close_loop(
    sequences: Mapping[Tensor, Tensor],
    states: Mapping[Tensor, Tensor],
    next_states: Sequence[Tensor],
    outputs: Sequence[Tensor],
    reverse: bool,
) -> tuple[list[Tensor], list[Tensor]]:
    """Make a scan of what was built from the keys, which stand for the sequences and states."""
    arguments = {**sequences, **states}
    results = [*next_states, *outputs]
    body = _dependents(arguments, results)
    inner = {*arguments, *body}
    used = [*(x for node in body for x in node.inputs), *results]
    fixed = list(dict.fromkeys(x for x in used if x not in inner))
    number = {node: at for at, node in enumerate([*arguments, *fixed, *body])}
    loop = scan_p(
        *arguments.values(),
        *fixed,
        cell=tuple(_instruction(node, number) for node in body),
        sequences=len(sequences),
        next_states=tuple(number[state] for state in next_states),
        reverse=reverse,
    )
    finals = [final_state_p(loop, index=index) for index in range(len(states))]
    return [all_steps(loop, number[y], y) for y in outputs], finals


def _dependents(arguments: Mapping[Tensor, Any], results: Sequence[Tensor]) -> list[Tensor]:
    """The nodes on the way from the arguments to the results. All others are the same each step."""
    reached = dict.fromkeys(arguments)
    for node in topological(results, leaves=arguments):
        if any(x in reached for x in node.inputs):
            reached.setdefault(node)
    return list(reached)[len(arguments) :]


def _instruction(node: Tensor, number: Mapping[Tensor, int]) -> Instruction:
    return node.primitive.name, tuple(number[x] for x in node.inputs), tuple(node.attrs.items())


def operands_of(loop: Tensor) -> tuple[Sequence[Tensor], Sequence[Tensor], Sequence[Tensor]]:
    """The sequences, the initial states, and the operands that are the same at each step."""
    first = loop.attrs["sequences"]
    last = first + len(loop.attrs["next_states"])
    return loop.inputs[:first], loop.inputs[first:last], loop.inputs[last:]


def open_cell(loop: Tensor, fixed: Sequence[Tensor]) -> list[Tensor]:
    """All values of one step, by their numbers, built from new stand-ins and ``fixed``."""
    sequences, states, _ = operands_of(loop)
    return _cell_on(loop, [*map(element_of, sequences), *map(stand_in, states), *fixed])


def _cell_on(loop: Tensor, arguments: Sequence[Tensor]) -> list[Tensor]:
    values = list(arguments)
    for name, operands, attrs in loop.attrs["cell"]:
        values.append(PRIMITIVES[name](*(values[at] for at in operands), **dict(attrs)))
    return values


def all_steps(loop: Tensor, value: int, like: Tensor) -> Tensor:
    return all_steps_p(loop, value=value, step_shape=tuple(like.sizes), dtype=like.dtype)


def _checked(*operands: Tensor, cell: Sequence[Instruction], sequences: int, **_: Any) -> Shape:
    for name, *_rest in cell:
        if name not in PRIMITIVES:
            raise GraphError(f"a recurrent cell uses the op {name!r}. Upgrade kelpdist")
    first, *others = operands[:sequences]
    for other in others:
        if not shapes.compatible(first.sizes[:1], other.sizes[:1]):
            raise ShapeError(f"the sequences {first.shape} and {other.shape} differ in length.")
    if first.sizes[0] == 0:
        raise ShapeError("a sequence needs at least one step, but this one has none.")
    return ()


def _opened(scan: Tensor) -> Tensor:
    sequences, states, fixed = operands_of(scan)
    loop = loops.loop_p(count=sequences[0].dims[0], reverse=scan.attrs["reverse"])
    arguments = [loops.element_p(loop, x) for x in sequences]
    arguments += [loops.state_p(loop, x, index=index) for index, x in enumerate(states)]
    values = _cell_on(scan, [*arguments, *fixed])
    for state, at in zip(states, scan.attrs["next_states"], strict=True):
        shapes.merge(state.sizes, values[at].sizes)
    attrs = {key: scan.attrs[key] for key in ("sequences", "next_states")}
    return loops.end_p(loop, *values, name=None, **attrs)


def _steps_shape(loop: Tensor, value: int, step_shape: Shape, **_: Any) -> Shape:
    if loop.primitive is scan_p:
        return loop.inputs[0].sizes[0], *step_shape
    return loop.inputs[0].attrs["count"], *loops.value_of(loop, value).dims


def _state(loop: Tensor, index: int) -> Tensor:
    return operands_of(loop)[1][index] if loop.primitive is scan_p else loops.state_of(loop, index)


# The gradient of these three is another scan, which `autodiff` builds.
scan_p = Primitive("scan", _checked, dtype=lambda *_, **__: NO_ARRAY, lower=_opened)
all_steps_p = Primitive("scan_steps", _steps_shape, dtype=lambda _, dtype, **__: dtype)
final_state_p = Primitive(
    "scan_state",
    shape=lambda loop, index: _state(loop, index).shape,
    dtype=lambda loop, index: _state(loop, index).dtype,
)
