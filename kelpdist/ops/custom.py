"""Functions whose gradient the user writes.

The gradient function is traced once, into a formula of its own parameters. So the graph holds no
Python closure, and can be applied to other inputs, saved and loaded like any other.
"""

import functools
import inspect
import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from kelpdist import nesting
from kelpdist.errors import ArgumentError, GraphError, ShapeError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.graph import Graph, get_default_graph, name_scope
from kelpdist.graph.primitive import Primitive, constant_p, derived_from, is_constant
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import made_since, rewrite, topological
from kelpdist.ops.broadcasting import zeros_like
from kelpdist.ops.debugging import loose_prints, with_prints
from kelpdist.ops.effects import NO_ARRAY
from kelpdist.ops.identity import ensure_same_shape, identity, stop_gradient_p
from kelpdist.ops.sources import convert_to_tensor, default_p, placeholder, placeholder_p
from kelpdist.ops.variables import Variable


def _scalar(name: str, **rules: Any) -> Primitive:
    return Primitive(name, lambda *_, **__: (), lambda *_, **__: dtypes.FLOAT32, **rules)


def _call_gradient(g: Tensor, call: Tensor, position: int) -> Tensor | None:
    sources, closed_over = len(call.attrs["gradients"]), call.attrs["closed_over"]
    if position < sources:
        # One use of the formula serves all sources, so that they share its random draws.
        held = call.graph.collections["custom gradients"]
        if not held or held[0] is not g:
            held[:] = g, _source_gradients(g, call)
        return held[1][position]
    if position < sources + closed_over:
        raise GraphError(
            f"{call.label} has a custom gradient, which gives none for "
            f"{call.inputs[position].label}. Pass that to the function as a positional argument, "
            "or wrap it in kd.stop_gradient."
        )
    return None


def _source_gradients(g: Tensor, call: Tensor) -> list[Tensor | None]:
    formula, parameters = call.attrs["gradients"], call.attrs["parameters"]
    arrived = [g] if g.primitive is upstream_p else g.inputs
    upstream = {each.attrs["index"]: each.inputs[0] for each in arrived}
    arguments = list(call.inputs[len(formula) + call.attrs["closed_over"] :])
    for index in range(call.attrs["outputs"]):
        arguments[index] = upstream[index] if index in upstream else zeros_like(arguments[index])
    found = _copied(formula, dict(zip(parameters, arguments, strict=True)))
    pairs = zip(found, call.inputs, strict=False)
    return [None if each is None else ensure_same_shape(each, x) for each, x in pairs]


# One node for a whole call, where the gradients of all its outputs meet. Its operands are the
# sources that have `gradients`, the tensors `closed_over`, the `outputs`, and what else the
# formula reads. The last two groups match its `parameters`, an output standing for its gradient.
call_p = _scalar(
    "custom_gradient",
    gradient=_call_gradient,
    lower=lambda node: constant_p(value=np.zeros((), node.dtype)),
)
# Carries an output's gradient to the call. It is unpacked there, and never computed.
upstream_p = _scalar("custom_upstream")
output_p = Primitive(
    "custom_output",
    shape=lambda y, call, index: y.shape,
    gradient=lambda g, node, at: upstream_p(g, index=node.attrs["index"]) if at else None,
    lower=lambda node: node.inputs[0],
)


def custom_gradient(f: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Decorate a function to give it a gradient of your own, as in TensorFlow.

    The gradient function runs once, at the call, and becomes part of the graph. So it is sharded
    over the ranks like any op, and a saved model keeps it.

    Args:
        f: Returns its outputs and their gradient function. That takes a gradient for each output,
            and returns one, or ``None``, for each positional argument of ``f`` that is a tensor, an
            array or a number. If ``f`` uses trainable variables, it also takes ``variables=``, a
            list sorted by name, and returns ``(the arguments' gradients, the variables')``. Asking
            for the gradient of any other tensor that ``f`` closes over is an error.

    Returns:
        A function that takes the arguments of ``f`` and returns only its outputs.
    """
    if f is None:
        return custom_gradient

    @functools.wraps(f)
    def decorated(*args: Any, **kwargs: Any) -> Any:
        given = [x for x in nesting.leaves(args) if isinstance(x, Tensor)]
        graph = next((x.graph for x in given if not is_constant(x)), get_default_graph())
        with graph.as_default(), name_scope(getattr(f, "__name__", "custom").strip("<>")):
            return _call(f, args, kwargs)

    return decorated


def _call(f: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves = _as_arguments(nesting.leaves(args))
    xs = [x for x in leaves if isinstance(x, Tensor)]
    with _new_nodes() as forward:
        returned = f(*nesting.rebuild(args, iter(leaves)), **kwargs)
    if not (isinstance(returned, (tuple, list)) and len(returned) == 2 and callable(returned[1])):
        raise ArgumentError(
            f"At {user_site()}: a function under custom_gradient returns its outputs and their "
            f"gradient function, got {returned!r}."
        )
    outputs, gradient_function = returned
    ys = [convert_to_tensor(y) for y in nesting.leaves(outputs)]
    used = [each for each in _differentiable_leaves(ys, forward) if each not in xs]
    variables = [each for each in used if isinstance(each, Variable) and each.trainable]
    variables.sort(key=lambda variable: variable.name)
    closed_over = [each for each in used if each not in variables]

    upstream = [placeholder(y.dtype, y.shape, "upstream") for y in ys]
    with _new_nodes() as backward:
        prints = len(loose_prints(get_default_graph()))
        gradients = _traced(gradient_function, upstream, xs, variables)
        gradients = with_prints(gradients, get_default_graph(), since=prints)
    read = [node for node in _boundary(gradients, backward) if node not in upstream]
    # In a graph of its own, the formula's names do not depend on what else a rank has built.
    with Graph().as_default(), name_scope(""):
        parameters = {x: placeholder(x.dtype, x.shape) for x in (*upstream, *read)}
        formula = _copied(gradients, dict(parameters))
    call = call_p(
        *(*xs, *variables, *closed_over, *ys, *read),
        gradients=tuple(formula),
        parameters=tuple(parameters.values()),
        closed_over=len(closed_over),
        outputs=len(ys),
    )
    return nesting.rebuild(outputs, (output_p(y, call, index=at) for at, y in enumerate(ys)))


def _as_arguments(leaves: list[Any]) -> list[Any]:
    """Each gets a node of its own, which tells it from the same tensor reached by a closure."""
    floats = next((x.dtype for x in leaves if isinstance(x, Tensor) and x.dtype.kind == "f"), None)

    def converted(leaf: Any) -> Any:
        is_numeric = isinstance(leaf, (np.ndarray, np.generic, numbers.Real))
        if is_numeric:
            return convert_to_tensor(leaf, floats if np.asarray(leaf).dtype.kind == "f" else None)
        return identity(leaf) if isinstance(leaf, Tensor) else leaf

    return [converted(leaf) for leaf in leaves]


@contextmanager
def _new_nodes() -> Iterator[set[Tensor]]:
    """Once the block ends: the nodes that it computed, which leaves out state and feeds."""
    graph, made = get_default_graph(), set[Tensor]()
    known = len(graph.tensors)
    yield made
    for node in made_since(graph, known):
        if not isinstance(node, Variable) and node.primitive not in (placeholder_p, default_p):
            made.add(node)


def _differentiable_leaves(ys: list[Tensor], inside: set[Tensor]) -> list[Tensor]:
    """The tensors from outside that an ordinary gradient of ``ys`` would reach."""
    seen: dict[Tensor, None] = {}
    pending = list(ys)
    while pending:
        node = pending.pop()
        passes = node.dtype.kind == "f" or node.dtype == NO_ARRAY  # As a recurrent loop is.
        if passes and node not in seen and node.primitive is not stop_gradient_p:
            seen[node] = None
            pending += node.inputs if node in inside else ()
    return [node for node in seen if node not in inside and not is_constant(node)]


def _boundary(results: Sequence[Tensor | None], inside: set[Tensor]) -> list[Tensor]:
    present = [each for each in results if each is not None]
    outside = {x for x in (*present, *(x for n in inside for x in n.inputs)) if x not in inside}
    return [
        node for node in topological(present, outside) if node in outside and not is_constant(node)
    ]


def _copied(results: Sequence[Tensor | None], done: dict[Tensor, Tensor]) -> list[Tensor | None]:
    def again(node: Tensor, operands: list[Tensor]) -> Tensor:
        with derived_from(node, specialized=False):
            return node.primitive(*operands, **node.attrs)

    rewrite([each for each in results if each is not None], again, done)
    return [None if each is None else done[each] for each in results]


def _traced(
    function: Callable[..., Any],
    upstream: list[Tensor],
    xs: list[Tensor],
    variables: Sequence[Tensor],
) -> list[Tensor | None]:
    if not variables:
        return _checked(function(*upstream), xs, "positional argument")
    parameters = inspect.signature(function).parameters.values()
    if not any(p.name == "variables" or p.kind is p.VAR_KEYWORD for p in parameters):
        raise GraphError(
            f"At {user_site()}: a function under custom_gradient uses {variables[0].label}. Pass "
            "it as an argument, or let the gradient function take variables= and return "
            "(the arguments' gradients, a list of the variables' gradients)."
        )
    both = function(*upstream, variables=list(variables))
    if not isinstance(both, (tuple, list)) or len(both) != 2:
        raise ArgumentError(
            f"At {user_site()}: a gradient function that takes variables returns (the arguments' "
            f"gradients, a list of the variables' gradients), got {both!r}."
        )
    return _checked(both[0], xs, "positional argument") + _checked(both[1], variables, "variable")


def _checked(returned: Any, sources: Sequence[Tensor], kind: str) -> list[Tensor | None]:
    listed = nesting.leaves(returned) if sources or returned is not None else []
    if len(listed) != len(sources):
        raise ArgumentError(
            f"At {user_site()}: a custom gradient must return one gradient, or None, for each "
            f"{kind}: {len(sources)} in all, not {len(listed)}."
        )
    checked: list[Tensor | None] = []
    for number, (given, x) in enumerate(zip(listed, sources, strict=True)):
        is_wanted = given is not None and x.dtype.kind == "f"
        gradient = convert_to_tensor(given, x.dtype) if is_wanted else None
        if gradient is not None and not shapes.compatible(gradient.shape, x.shape):
            raise ShapeError(
                f"At {user_site()}: {kind} {number} has the shape {x.shape}, but its custom "
                f"gradient has the shape {gradient.shape}."
            )
        checked.append(gradient)
    return checked
