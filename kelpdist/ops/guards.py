"""Checks inside a step. They run before any variable changes, so a step that fails changes none."""

from collections.abc import Sequence

from kelpdist.errors import NonFiniteError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.logic import is_finite
from kelpdist.ops.reductions import reduce_all


def _require(*finite: Array) -> bool:
    if not all(finite):
        raise NonFiniteError(f"the {'gradient' if finite[0] else 'loss'} is not finite")
    return True


require_finite_p = Primitive("require_finite", shape=lambda *_: (), compute=_require)


def require_finite(loss: Tensor, gradients: Sequence[Tensor]) -> Tensor:
    """Fetch this with an update, and the run fails if any of these holds NaN or infinity."""
    return require_finite_p(*(reduce_all(is_finite(x)) for x in (loss, *gradients)))
