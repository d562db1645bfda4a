"""``==`` and ``!=`` on tensors, which must serve as ops and as Python's test in ``x in items``."""

import contextvars
import copy
import numbers
import sys
from typing import Any

from kelpdist.graph.primitive import derived_from
from kelpdist.graph.sites import Site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.logic import equal, not_equal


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
        return self._truth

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
