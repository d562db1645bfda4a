"""Checks inside a step. They run before any variable changes, so a step that fails changes none."""

from collections.abc import Sequence

from kelpdist.errors import NonFiniteError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.logic import is_finite
from kelpdist.ops.reductions import reduce_all


def _require(*finite: Array, statistics: int = 0) -> bool:
    if not all(finite):
        is_statistic = all(finite[: len(finite) - statistics])
        what = "a batch statistic" if is_statistic else "the gradient" if finite[0] else "the loss"
        raise NonFiniteError(f"{what} is not finite")
    return True


require_finite_p = Primitive("require_finite", shape=lambda *_, **__: (), compute=_require)


def require_finite(
    loss: Tensor, gradients: Sequence[Tensor], statistics: Sequence[Tensor] = ()
) -> Tensor:
    """Fetch this with an update, and the run fails if any of these holds NaN or infinity."""
    finite = (reduce_all(is_finite(x)) for x in (loss, *gradients, *statistics))
    return require_finite_p(*finite, statistics=len(statistics))
