"""A loop over time as one node, which unrolls when specialization tells the number of steps.

The operands of a ``scan`` are its sequences (time first), its initial states, and then whatever
else its cell uses. The cell is plain data, so it is saved and hashed like any other attribute.
It numbers its values: one for each operand, and then one for each instruction.

The node itself has no value. ``scan_steps`` reads any value of the cell for all steps, which is
also how the backward pass gets at those of the forward pass, and ``scan_state`` a final state.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from kelpdist.errors import GraphError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.graph import Graph
from kelpdist.graph.primitive import PRIMITIVES, Primitive, with_operands
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.ops.effects import NO_ARRAY, effect
from kelpdist.ops.joining import concat_p
from kelpdist.ops.reshaping import reshape_p
from kelpdist.ops.windows import narrow

# A primitive's name, the numbers of its operands, and its attributes.
Instruction: TypeAlias = tuple[str, tuple[int, ...], tuple[tuple[str, Any], ...]]
# (an element of each sequence, the states) -> (outputs, the next states)
Step: TypeAlias = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]

# Stands for an element or a state while a cell is recorded or specialized.
_argument_p = Primitive("scan_argument", lambda shape, dtype: shape, lambda shape, dtype: dtype)
# A specialized scan. Its attributes hold each step's values, and the final states.
_unrolled_p = effect("unrolled")


def scan(
    step: Step, sequences: Sequence[Tensor], states: Sequence[Tensor], reverse: bool = False
) -> tuple[list[Tensor], list[Tensor]]:
    """Each output for all steps, in the order of the sequences, and the final states."""
    with recording(sequences[0].graph):
        elements, current = list(map(element_of, sequences)), list(map(stand_in, states))
        outputs, following = step(elements, current)
        return close_loop(
            dict(zip(elements, sequences, strict=True)),
            dict(zip(current, states, strict=True)),
            following,
            outputs,
            reverse,
        )


def stand_in(like: Tensor) -> Tensor:
    return _argument_p(shape=like.shape, dtype=like.dtype)


def element_of(sequence: Tensor) -> Tensor:
    return _argument_p(shape=sequence.sizes[1:], dtype=sequence.dtype)


@contextmanager
def recording(graph: Graph) -> Iterator[None]:
    """What is built from stand-ins here leaves the graph again, as it has no value outside."""
    known = len(graph.tensors)
    with graph.as_default():
        yield
    inner: set[Tensor] = set()
    for node in list(itertools.islice(graph.tensors.values(), known, None)):
        if node.primitive is _argument_p or not inner.isdisjoint(node.inputs):
            inner.add(graph.tensors.pop(node.name))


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
    values = [*map(element_of, sequences), *map(stand_in, states), *fixed]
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


def _unroll(loop: Tensor) -> Tensor:
    """Specialize the cell once, and copy it for each step: no shape rule runs a second time."""
    sequences, states, fixed = operands_of(loop)
    values = open_cell(loop, fixed)
    arguments = dict.fromkeys(values[: len(sequences) + len(states)])
    following = [values[at] for at in loop.attrs["next_states"]]
    for state, new in zip(states, following, strict=True):
        shapes.merge(state.sizes, new.sizes)
    body = _dependents(arguments, values)

    order = -1 if loop.attrs["reverse"] else 1
    steps = []
    for elements in list(zip(*map(_elements, sequences), strict=True))[::order]:
        made = dict(zip(arguments, [*elements, *states], strict=True))
        for node in body:
            made[node] = with_operands(node, tuple(made.get(x, x) for x in node.inputs))
        steps.append([made.get(value, value) for value in values])
        states = [made.get(new, new) for new in following]
    return _unrolled_p(steps=steps[::order], states=states)


def _elements(sequence: Tensor) -> list[Tensor]:
    """Where the sequence was stacked from another loop's steps, they are used as they are."""
    length, *shape = sequence.dims
    if sequence.primitive is concat_p and sequence.attrs["axis"] == 0:
        parts = [part.inputs[0] for part in sequence.inputs if part.primitive is reshape_p]
        if len(parts) == length and all(list(part.dims) == shape for part in parts):
            return parts
    return [reshape_p(narrow(sequence, 0, at, 1), shape=tuple(shape)) for at in range(length)]


def _stack_steps(node: Tensor) -> Tensor:
    parts = [step[node.attrs["value"]] for step in node.inputs[0].attrs["steps"]]
    row = reshape_p(parts[0], shape=(1, *parts[0].dims))
    return concat_p(*(with_operands(row, (part,)) for part in parts), axis=0)


def _steps_shape(loop: Tensor, step_shape: Shape, **_: Any) -> Shape | None:
    return (loop.inputs[0].sizes[0], *step_shape) if loop.primitive is scan_p else None


def _state(loop: Tensor, index: int) -> Tensor:
    return (operands_of(loop)[1] if loop.primitive is scan_p else loop.attrs["states"])[index]


# The gradient of these three is another scan, which `autodiff` builds.
scan_p = Primitive("scan", _checked, dtype=lambda *_, **__: NO_ARRAY, lower=_unroll)
all_steps_p = Primitive(
    "scan_steps", _steps_shape, dtype=lambda _, dtype, **__: dtype, lower=_stack_steps
)
final_state_p = Primitive(
    "scan_state",
    shape=lambda loop, index: _state(loop, index).shape,
    dtype=lambda loop, index: _state(loop, index).dtype,
    lower=lambda node: _state(node.inputs[0], node.attrs["index"]),
)
