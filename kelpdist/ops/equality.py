"""``==`` and ``!=`` on tensors, which must serve as ops and as Python's test in ``x in items``."""

import contextvars
import copy
import numbers
import sys
from typing import Any

from kelpdist.errors import GraphError
from kelpdist.graph.primitive import derived_from
from kelpdist.graph.sites import Site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.graph.traversal import topological
from kelpdist.ops import program_order
from kelpdist.ops.logic import equal, not_equal
from kelpdist.ops.sources import placeholder_p
from kelpdist.ops.variables import Variable


class Comparison(Tensor):
    """To Python, whether the two sides are one object. To an op or a session, which elements agree.

    It joins the graph when it is first used as a tensor. So searching a list of tensors builds
    nothing, and cannot fail on their shapes or types.
    """

    __slots__ = ("_pending", "_truth")
    _adopts_dtype = True  # So that `x * (ids != 0)` masks x.

    def __init__(self, x: Tensor, y: TensorLike, is_equal: bool, site: Site) -> None:
        self.site, self._truth = site, (x is y) == is_equal
        # As in every op, an array that is changed afterwards does not change the result.
        y = y if isinstance(y, Tensor) else copy.copy(y)
        self._pending: Any = contextvars.copy_context(), equal if is_equal else not_equal, x, y

    def __bool__(self) -> bool:  # type: ignore[override]
        if self._pending and program_order.current() and self._tests_a_counter():
            raise GraphError(
                f"At {self.site}: Python cannot branch on a variable's value, as this code runs "
                "only once, to build the step. Choose with kd.where."
            )
        return self._truth

    def _tests_a_counter(self) -> bool:
        """As in ``if self.step % 5 == 0``, which by identity would never hold."""
        _, _, x, y = self._pending
        if not isinstance(y, numbers.Real) or x.shape != () or self.site.is_in_kelpdist:
            return False
        read = topological([x])
        is_fed = any(each.primitive is placeholder_p for each in read)
        return not is_fed and any(isinstance(each, Variable) for each in read)

    def __getattr__(self, name: str) -> Any:
        """Python comes here for a slot that is still empty."""
        if name not in Tensor.__slots__:
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        self._pending[0].run(self._join_graph)
        return getattr(self, name)

    def _join_graph(self) -> None:
        _, op, x, y = self._pending
        with derived_from(self, specialized=False):
            node = op(x, y)
        for slot in Tensor.__slots__:
            setattr(self, slot, getattr(node, slot))
        self.graph.tensors[self.name], self._pending = self, None


def compare(x: Tensor, y: Any, is_equal: bool) -> Any:
    """``NotImplemented`` leaves it to Python, which then goes by identity."""
    is_value = isinstance(y, (Tensor, numbers.Real, list, tuple)) or hasattr(y, "__array__")
    if not is_value or x.graph.is_tensorflow1:
        return NotImplemented
    caller = sys._getframe(2)
    return Comparison(x, y, is_equal, Site(caller.f_code.co_filename, caller.f_lineno))
