"""The (gradient, variable) pairs that an optimizer is given."""

from collections.abc import Iterable

from kelpdist import ops
from kelpdist.errors import ArgumentError, GraphError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops import Variable


def checked_pairs(pairs: Iterable[tuple[TensorLike | None, Variable]]) -> dict[Variable, Tensor]:
    given: dict[Variable, Tensor] = {}
    for gradient, variable in pairs:
        if not isinstance(variable, Variable):
            raise ArgumentError(
                f"At {user_site()}: expected (gradient, variable) pairs, but {variable!r} is not "
                "a Variable."
            )
        if gradient is None:
            continue
        if variable in given:
            raise ArgumentError(f"{variable.label} has two gradients. Add them up first.")
        gradient = ops.convert_to_tensor(gradient, variable.dtype)
        if not shapes.compatible(gradient.shape, variable.shape):
            raise ShapeError(
                f"At {user_site()}: {variable.label} has the shape {variable.shape}, but its "
                f"gradient has the shape {gradient.shape}."
            )
        given[variable] = gradient
    if not given:
        raise GraphError(
            f"At {user_site()}: the loss has no gradient for any trainable variable. Look for "
            "frozen layers, and for ops that pass none on, such as argmax, round or a comparison."
        )
    return given
