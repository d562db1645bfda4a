"""Control dependencies, and the loops over a tensor's first axis."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from kelpdist import nesting, ops
from kelpdist.compat.v1._arguments import either, unsupported
from kelpdist.errors import DTypeError, GraphError
from kelpdist.graph import dtypes
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.layers.calls import is_numbers
from kelpdist.ops import scanning
from kelpdist.ops.control import ControlBlock, open_blocks
from kelpdist.ops.static import shape_p
from kelpdist.ops.variables import assign_p


def control_dependencies(control_inputs: Iterable[Tensor] | None) -> AbstractContextManager[None]:
    """A run that needs an op made in this block also makes the assignments of these ops."""
    if control_inputs is None and open_blocks(get_default_graph()):
        raise unsupported("clearing control dependencies", "Make these ops outside the block.")
    controls = [] if control_inputs is None else list(control_inputs)
    for each in controls:
        if not isinstance(each, Tensor):
            raise GraphError(f"At {user_site()}: control inputs are ops and tensors, got {each!r}.")
    return _block(controls)


@contextmanager
def _block(controls: Sequence[Tensor]) -> Iterator[None]:
    block = ControlBlock(get_default_graph(), controls)
    try:
        yield
    finally:
        block.close()
    if controls and any(map(scanning.is_stand_in, topological([*controls, *block.members]))):
        raise unsupported("a control dependency within a loop", "Put it around the whole loop.")
    assigned = _assignments(controls)
    for node in block.members:
        if node.primitive is not shape_p and (read := assigned.keys() & node.inputs):
            raise unsupported(
                f"using {min(x.label for x in read)} after a control input has assigned to it",
                "All reads of a run see the values from before it. Use the result of the "
                "assignment, or make two runs.",
            )


def _assignments(controls: Sequence[Tensor]) -> dict[Tensor, Tensor]:
    return {node.inputs[0]: node for node in topological(controls) if node.primitive is assign_p}


def pending_assignments() -> dict[Tensor, Tensor]:
    """The values that variables have after the control inputs of the blocks that are open."""
    return _assignments([x for block in open_blocks(get_default_graph()) for x in block.controls])


def scan(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    reverse: bool = False,
    name: str | None = None,
) -> Any:
    states = ops.scan(fn, elems, initializer, reverse=reverse, name=name)
    return states if back_prop else each_of(ops.stop_gradient, states)


def foldl(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    states = scan(fn, elems, initializer, back_prop=back_prop)
    return each_of(lambda steps: ops.named(steps[-1], name), states)


def foldr(
    fn: Callable[[Any, Any], Any],
    elems: Any,
    initializer: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
) -> Any:
    states = scan(fn, elems, initializer, back_prop=back_prop, reverse=True)
    return each_of(lambda steps: ops.named(steps[0], name), states)


def map_fn(
    fn: Callable[[Any], Any],
    elems: Any,
    dtype: Any = None,
    parallel_iterations: int | None = None,
    back_prop: bool = True,
    swap_memory: bool = False,
    infer_shape: bool = True,
    name: str | None = None,
    fn_output_signature: Any = None,
) -> Any:
    """A loop of one step an element. The results' types are inferred, and checked if given."""
    elems, result = each_of(ops.convert_to_tensor, elems), None

    def step(elements: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        nonlocal result
        result = each_of(ops.convert_to_tensor, fn(nesting.rebuild(elems, iter(elements))))
        return nesting.leaves(result), []

    stacked, _ = scanning.scan(step, nesting.leaves(elems), [], redraw=True)
    declared = either(fn_output_signature=fn_output_signature, dtype=dtype)
    found = [y.dtype for y in stacked]
    if declared is not None and list(map(dtypes.as_dtype, nesting.leaves(declared))) != found:
        raise DTypeError(
            f"At {user_site()}: map_fn was told of {declared}, but its function returns "
            f"{', '.join(map(str, found))}."
        )
    stacked = stacked if back_prop else list(map(ops.stop_gradient, stacked))
    return nesting.rebuild(result, (ops.named(y, name) for y in stacked))


def each_of(function: Callable[[Any], Any], structure: Any) -> Any:
    """The same nesting, with the function applied to each tensor, array or list of numbers."""
    leaves = nesting.leaves(structure, is_numbers)
    return nesting.rebuild(structure, map(function, leaves), is_numbers)
