"""The node of a graph. The same class serves the user's graph and every compiler pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeAlias, cast

from numpy.typing import ArrayLike

from kelpdist.errors import ArgumentError, DTypeError, GraphError
from kelpdist.graph.dtypes import DType
from kelpdist.graph.shapes import Axes, Dims, Shape, TensorShape, UnknownRank
from kelpdist.graph.sites import Site

if TYPE_CHECKING:
    from kelpdist.graph.graph import Graph
    from kelpdist.graph.primitive import Primitive


class Runner(Protocol):
    def run(self, fetches: Any, feed_dict: Any = None) -> Any: ...


default_session: ContextVar[Runner | None] = ContextVar("session", default=None)

# The functions behind Python's operators. `kelpdist.ops` fills this in, as it stands above us.
OPERATORS: dict[str, Callable[..., Tensor]] = {}


def _unary(name: str) -> Callable[[Tensor], Tensor]:
    return lambda self: OPERATORS[name](self)


def _binary(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: OPERATORS[name](self, other)


def _reflected(name: str) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: OPERATORS[name](other, self)


class Tensor:
    """A value that a session can compute: one op applied to other tensors.

    Ops make tensors; do not call this class. A tensor has no value until a session runs it, so
    Python cannot branch on it.

    The operators ``+ - * / // % ** @ == != < <= > >= & | ~`` and ``abs`` build ops. Where Python
    asks whether ``a == b`` is true, as ``if``, ``in`` and dicts do, it means ``a is b``.
    An index takes integers, slices, ``None`` and ``...`` as in numpy, or one tensor or list of
    positions beside slices. In place of a boolean mask, use ``kd.where``.

    Attributes:
        shape: A tuple of sizes, with ``None`` for one that only the feeds tell. It is ``None``
            itself if even the number of axes is unknown.
        dtype: The numpy type: float32, float64, int8, int16, int32, int64, uint8 or bool.
        name: The name, which is unique in the graph.
        graph: The graph that holds the tensor.
    """

    __slots__ = ("attrs", "dtype", "graph", "inputs", "name", "primitive", "shape", "site")

    def __init__(
        self,
        primitive: Primitive,
        inputs: tuple[Tensor, ...],
        attrs: dict[str, Any],
        shape: Shape | None,
        dtype: DType,
        graph: Graph,
        name: str,
        site: Site,
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.attrs = attrs
        self.shape = shape
        self.dtype = dtype
        self.graph = graph
        self.name = name
        self.site = site

    @property
    def sizes(self) -> Shape:
        """The shape, for code that needs the number of axes to be known."""
        if self.shape is None:
            raise UnknownRank(
                f"The number of axes of {self.label} is unknown. Give its placeholders a shape."
            )
        return self.shape

    @property
    def dims(self) -> Dims:
        """The shape, for code that runs after specialization, when every size is known."""
        return cast(Dims, self.shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.sizes)

    @property
    def label(self) -> str:
        """The name and the line that made the tensor, as messages give them."""
        return f"'{self.name}' ({self.site})"

    @property
    def op(self) -> Tensor:
        """The tensor itself. TensorFlow tells an op from its output; here they are one."""
        return self

    @property
    def T(self) -> Tensor:
        """The tensor with its axes in reverse order."""
        return OPERATORS["transpose"](self)

    def sum(self, axis: Axes = None, keepdims: bool = False, **others: Any) -> Tensor:
        """Short for ``kd.reduce_sum(self, axis, keepdims)``."""
        return self._reduced("sum", axis, keepdims, others)

    def mean(self, axis: Axes = None, keepdims: bool = False, **others: Any) -> Tensor:
        """Short for ``kd.reduce_mean(self, axis, keepdims)``, of floats."""
        if self.dtype.kind in "iu":  # numpy's mean would be a float, and reduce_mean's is not.
            raise DTypeError(
                f"mean takes floats, but {self.label} is {self.dtype}. Convert it with kd.cast, or "
                "use kd.reduce_mean for a mean that is rounded to an integer."
            )
        return self._reduced("mean", axis, keepdims, others)

    def _reduced(self, how: str, axis: Axes, keepdims: bool, others: Mapping[str, Any]) -> Tensor:
        if "out" in others:  # That is `np.sum(tensor)` calling.
            self.__array__()
        if others:
            raise ArgumentError(f"{how} takes axis and keepdims, but not {', '.join(others)}.")
        return OPERATORS[f"reduce_{how}"](self, axis, keepdims)

    def reshape(self, *shape: Any) -> Tensor:
        """Short for ``kd.reshape``. The sizes come one by one, or as one list."""
        return OPERATORS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def get_shape(self) -> TensorShape:
        """The shape, with TensorFlow 1's methods, such as ``as_list()`` and ``num_elements()``."""
        return TensorShape(self.sizes)

    def set_shape(self, shape: Iterable[int | None]) -> None:
        """Declare sizes that are unknown so far: ``kd.ensure_shape`` for this tensor itself."""
        OPERATORS["set_shape"](self, shape)

    def eval(
        self, feed_dict: Mapping[Any, Any] | None = None, session: Runner | None = None
    ) -> Any:
        """Compute this tensor: short for ``session.run(self, feed_dict)``.

        Args:
            feed_dict: The values of the placeholders, as for ``Session.run``.
            session: By default, the session whose ``with`` block this call is in.
        """
        session = session or default_session.get()
        if session is None:
            raise GraphError(
                f"There is no default session to run {self.label} in. "
                "Call it inside `with Session():`, or pass session=."
            )
        return session.run(self, feed_dict)

    def run(
        self, feed_dict: Mapping[Any, Any] | None = None, session: Runner | None = None
    ) -> None:
        """Run this op for its effect: ``eval`` without a result.

        Args:
            feed_dict: The values of the placeholders, as for ``Session.run``.
            session: By default, the session whose ``with`` block this call is in.
        """
        self.eval(feed_dict, session)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} '{self.name}' shape={self.shape} dtype={self.dtype}>"

    def __bool__(self) -> NoReturn:
        raise GraphError(
            f"{self.label} has no value until a session runs it, so Python cannot branch on it. "
            "Use kd.where, or test `is not None`."
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise GraphError(
            f"{self.label} has no value until a session runs it, so numpy cannot use it. "
            "Use kelpdist's ops on tensors, or fetch it with Session.run."
        )

    def __iter__(self) -> Iterator[Tensor]:
        if not self.shape or self.shape[0] is None:
            raise GraphError(f"Cannot iterate over {self.label}, whose shape is {self.shape}.")
        return (self[row] for row in range(self.shape[0]))

    def __eq__(self, other: object) -> Tensor:  # type: ignore[override]
        return OPERATORS["compare"](self, other, True)

    def __ne__(self, other: object) -> Tensor:  # type: ignore[override]
        return OPERATORS["compare"](self, other, False)

    __hash__ = object.__hash__
    _adopts_dtype = False  # Whether it takes the type of an op's other operands, as a number does.
    __array_ufunc__ = None  # Makes `array * tensor` come to `__rmul__`.

    __getitem__ = _binary("index")
    __neg__ = _unary("negative")
    __abs__ = _unary("abs")
    __invert__ = _unary("logical_not")
    __lt__ = _binary("less")
    __le__ = _binary("less_equal")
    __gt__ = _binary("greater")
    __ge__ = _binary("greater_equal")
    __add__, __radd__ = _binary("add"), _reflected("add")
    __sub__, __rsub__ = _binary("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _binary("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _binary("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = _binary("mod"), _reflected("mod")
    __pow__, __rpow__ = _binary("pow"), _reflected("pow")
    __matmul__, __rmatmul__ = _binary("matmul"), _reflected("matmul")
    __and__, __rand__ = _binary("logical_and"), _reflected("logical_and")
    __or__, __ror__ = _binary("logical_or"), _reflected("logical_or")


# An operand: a tensor, a number, an array, or a list of these. An op's operands share one type:
# numbers and arrays adopt that of the tensors, and `kd.cast` converts a tensor.
TensorLike: TypeAlias = Tensor | ArrayLike | Sequence["TensorLike"]
