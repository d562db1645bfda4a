"""``cond`` and ``while_loop``. A plan has no jumps, so both compute first and then choose."""

import functools
from collections.abc import Callable
from typing import Any

from kelpdist import nesting, ops
from kelpdist.compat.v1._arguments import either, unsupported
from kelpdist.compat.v1._batch_norm import as_flag
from kelpdist.compat.v1._control import each_of
from kelpdist.errors import ArgumentError, DTypeError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import INT64
from kelpdist.graph.graph import name_scope
from kelpdist.graph.primitive import is_constant
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import made_since, topological
from kelpdist.layers.calls import is_numbers
from kelpdist.ops import scanning
from kelpdist.ops.averages import is_learning_p, track_average_p
from kelpdist.ops.effects import NO_ARRAY
from kelpdist.ops.variables import assign_p, initialize_p


def cond(
    pred: Any,
    true_fn: Callable[[], Any] | None = None,
    false_fn: Callable[[], Any] | None = None,
    strict: bool = False,
    name: str | None = None,
    fn1: Callable[[], Any] | None = None,
    fn2: Callable[[], Any] | None = None,
) -> Any:
    """The branch that is not taken changes no variable and adds nothing to a gradient."""
    functions = either(true_fn=true_fn, fn1=fn1), either(false_fn=false_fn, fn2=fn2)
    if not all(map(callable, functions)):
        raise ArgumentError(f"At {user_site()}: cond takes two functions, such as lambda: x.")
    with name_scope(name or "cond"):
        flag = ops.convert_to_tensor(as_flag(pred))
        first, second = _branch(functions[0], flag), _branch(functions[1], ~flag)
        chosen = _chosen(flag, first, second, "the branches of cond")
    is_single = isinstance(chosen, (list, tuple)) and len(chosen) == 1
    return chosen[0] if is_single and not strict else chosen


def _branch(function: Callable[[], Any], is_taken: Tensor) -> Any:
    """Build a branch, and tie its effects and its gradients to ``is_taken``.

    Its ops are rewired in place, since collections and control dependencies already hold them.
    """
    known = len(is_taken.graph.tensors)
    result = function()
    made = [node for node in made_since(is_taken.graph, known) if node.inputs]
    effects = [node for node in made if node.primitive in (assign_p, track_average_p)]
    # This leaves out what only gives a variable its initial value.
    needed = set(topological(x for x in nesting.leaves([result, effects]) if isinstance(x, Tensor)))
    inside = dict.fromkeys(filter(needed.__contains__, made))

    @functools.cache
    def switch(x: Tensor) -> Tensor:
        """Without it, a NaN in the untaken branch's derivative would reach ``x``, as 0 * NaN."""
        stays = x in inside or x.dtype.kind != "f" or is_constant(x)
        return x if stays else ops.where(is_taken, x, ops.stop_gradient(x))

    for node in inside:
        if node.primitive is assign_p:
            variable, value = node.inputs
            node.inputs = variable, ops.where(is_taken, value, variable)
        elif node.primitive is track_average_p:
            value, average, when = node.inputs
            node.inputs = switch(value), average, when & is_taken
        elif node.primitive is initialize_p:
            raise unsupported("an initializer op within a branch", "Assign the initial value.")
        elif node.primitive is not is_learning_p:
            node.inputs = tuple(map(switch, node.inputs))
    return result


def _chosen(flag: Tensor, first: Any, second: Any, what: str) -> Any:
    def choose(a: Any, b: Any) -> Tensor:
        if any(isinstance(x, Tensor) and x.dtype == NO_ARRAY for x in (a, b)):
            return ops.group([ops.convert_to_tensor(x) for x in (a, b)])
        types = {x.dtype for x in (a, b) if isinstance(x, Tensor)}
        if len(types) > 1:
            raise DTypeError(f"At {user_site()}: {what} differ in type: {a.dtype} and {b.dtype}.")
        a, b = ops.convert_together(a, b)
        if not shapes.compatible(a.shape, b.shape):
            raise ShapeError(f"At {user_site()}: {what} differ in shape: {a.shape} and {b.shape}.")
        return ops.where(flag, ops.ensure_same_shape(a, b), b)

    ours, theirs = (nesting.leaves(each, is_numbers) for each in (first, second))
    if len(ours) != len(theirs) or any(x is None for x in (*ours, *theirs)):
        raise ArgumentError(
            f"At {user_site()}: {what} must hold equally many tensors, but are {first!r} and "
            f"{second!r}."
        )
    return nesting.rebuild(first, map(choose, ours, theirs), is_numbers)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """A loop of as many steps as ``maximum_iterations``, or a counter's ``i < n``, allows.

    The steps after ``cond`` has turned false change nothing.
    """
    if not isinstance(loop_vars, (list, tuple)) or not loop_vars:
        raise ArgumentError(f"At {user_site()}: loop_vars is a list of values, got {loop_vars!r}.")
    start = nesting.rebuild(loop_vars, iter(_tensors_in(loop_vars)), _is_array_in(loop_vars))
    counter, count = None, maximum_iterations

    def step(number: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        current = nesting.rebuild(start, iter(states))
        goes_on = ops.convert_to_tensor(as_flag(cond(*current))) & (number[0] < count)
        following = _branch(lambda: body(*current), goes_on)
        following = _tensors_in(following if isinstance(following, list | tuple) else [following])
        chosen = _chosen(goes_on, following, states, "a loop's variables before and after its body")
        if counter is not None and not _counts_up(following[counter], states[counter]):
            raise _unbounded()
        return [], chosen

    with name_scope(name or "while"):
        if count is None:
            counter, count = _counted_by(cond, start)
        count = ops.cast(count, INT64)
        numbers = ops.range(ops.maximum(count, 1))  # A plan's loop needs a step.
        _, finals = scanning.scan(step, [numbers], nesting.leaves(start), redraw=True)
    result = nesting.rebuild(start, iter(finals))
    result = result if back_prop else each_of(ops.stop_gradient, result)
    return result[0] if len(result) == 1 and not return_same_structure else result


def _counted_by(cond: Callable[..., Any], start: Any) -> tuple[int, Tensor]:
    """The place of the counter among the loop's variables, and how many steps it allows."""
    initial = nesting.leaves(start)
    with scanning.recording(initial[0].graph):
        states = list(map(scanning.stand_in, initial))
        terms = [ops.convert_to_tensor(cond(*nesting.rebuild(start, iter(states))))]
    for term in terms:
        if (op := term.primitive.name) == "logical_and":
            terms += term.inputs
        elif op in ("less", "less_equal", "greater", "greater_equal"):
            low, high = term.inputs if op.startswith("less") else term.inputs[::-1]
            is_fixed = set(states).isdisjoint(topological([high]))
            if is_fixed and low in states and low.dtype.kind == "i":
                at = states.index(low)
                return at, high - initial[at] + int(op.endswith("equal"))
    raise _unbounded()


def _counts_up(following: Tensor, counter: Tensor) -> bool:
    others = [x for x in following.inputs if x is not counter]
    is_sum = following.primitive.name == "add" and len(others) == 1
    return is_sum and is_constant(others[0]) and bool((others[0].attrs["value"] >= 1).all())


def _unbounded() -> Exception:
    return unsupported(
        "a while_loop whose length only the data decides",
        "Pass maximum_iterations, or count with an integer: i < n in cond, and i + 1 in body.",
    )


def _tensors_in(values: Any) -> list[Tensor]:
    return list(map(ops.convert_to_tensor, nesting.leaves(values, _is_array_in(values))))


def _is_array_in(values: Any) -> Callable[[Any], bool]:
    return lambda part: part is not values and is_numbers(part)
