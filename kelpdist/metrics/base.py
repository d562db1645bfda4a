"""What a metric is: variables, and Keras's three methods on them."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from kelpdist import nesting, ops
from kelpdist.errors import ArgumentError
from kelpdist.graph import dtypes
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.metrics.standalone import Standalone
from kelpdist.nn import initializers
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.losses import weighting
from kelpdist.nn.losses.classes import like_predictions
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.ops import Variable, program_order

_PROTOCOL = ("update_state", "result", "reset_state")


class MetricVariable(Variable):
    """No layer, model or ``Saver`` lists it. What is assigned to it takes its type."""

    __slots__ = ()
    _collection = "metric variables"

    def assign(self, value: TensorLike) -> Tensor:
        return ops.assign(self, ops.broadcast_to(self._typed(value), self.dims))

    def assign_add(self, value: TensorLike) -> Tensor:
        return ops.assign_add(self, self._typed(value))

    def assign_sub(self, value: TensorLike) -> Tensor:
        return ops.assign_sub(self, self._typed(value))

    def _typed(self, value: TensorLike) -> Tensor:
        is_tensor = isinstance(value, Tensor)
        return (
            ops.cast(value, self.dtype) if is_tensor else ops.convert_to_tensor(value, self.dtype)
        )


def _staged(method: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    """The methods only build ops. Where no step is being recorded, something must run those."""

    @functools.wraps(method)
    def staged(metric: Metric, *args: Any, **kwargs: Any) -> Any:
        if "_made" not in vars(metric):
            raise ArgumentError(f"{type(metric).__name__}.__init__ must call super().__init__().")
        if program_order.current() is None:
            standalone = metric._standalone_for([*args, *kwargs.values()])
            return getattr(standalone, name or method.__name__)(method, *args, **kwargs)
        metric._join_program()
        with program_order.keeping_state_of(metric):
            return method(metric, *args, **kwargs)

    return staged


class Metric:
    """The mean of a function's values over all examples, and the base of all metrics.

    For any other figure, subclass it as in Keras: make variables with ``add_variable``, add to them
    in ``update_state``, and compute the figure from them in ``result``. Both methods build ops, and
    every assignment in them takes place, in order.

    Args:
        function: A function of ``(y_true, y_pred)`` that gives a value for each example. A subclass
            that writes ``update_state`` has none.
        name: The key in the logs; by default the name of the function or the class.
        dtype: The type of the variables; float64 by default, in which counts are exact.
        **unsupported: Any other argument is an error.
    """

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]  # For making another of its kind.
    _standalone: Standalone | None = None
    # ``fit`` adds up a plain mean outside the metric. This gives its total and count so far.
    _logged: Callable[[], tuple[float, float]] | None = None

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        metric = super().__new__(cls)
        metric._arguments = args, kwargs
        return metric

    def __init__(
        self,
        function: Callable[[Any, Tensor], Tensor] | None = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **unsupported: Any,
    ) -> None:
        refuse_arguments(type(self), unsupported, {})
        if not (callable(function) or (function is None and self._has_own_state)):
            raise ArgumentError(
                "A Metric takes a function of (y_true, y_pred), or is of a subclass that writes "
                f"update_state and result, and passes name= by keyword; got {function!r}."
            )
        self.function = function
        own_name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()
        default = own_name if function is None else getattr(function, "__name__", "metric")
        self.name = name or str(default).strip("<>")
        self.dtype = dtypes.as_dtype("float64" if dtype is None else dtype)
        self._made: list[Variable] = []
        self._by_name: dict[str, Variable] = {}

    def __init_subclass__(cls) -> None:
        if "reset_states" in vars(cls):
            raise ArgumentError(f"{cls.__name__}.reset_states is called reset_state here.")
        for name in set(_PROTOCOL).intersection(vars(cls)):
            setattr(cls, name, _staged(vars(cls)[name], name))

    @property
    def _has_own_state(self) -> bool:
        """Otherwise ``fit`` adds up the function's values as it does a loss's."""
        kind = type(self)
        return kind.update_state is not Metric.update_state or kind.result is not Metric.result

    def _join_program(self) -> None:
        if (program := program_order.current()) is not None and self not in program.metrics:
            program.metrics.append(self)
            for variable in self.variables:  # A metric may outlive a graph, as a loss does.
                variable.graph = program.graph

    def _standalone_for(self, arguments: list[Any]) -> Standalone:
        graphs = (each.graph for each in arguments if isinstance(each, Tensor))
        graph = next(graphs, get_default_graph())
        if self._standalone is None or self._standalone.graph is not graph:
            self._standalone = Standalone(self, graph)
        if self._logged is not None:
            with graph.as_default():
                for name, value in zip(("total", "count"), self._logged(), strict=True):
                    self._state(name).set_value(value)
            self._logged = None
        return self._standalone

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves the session behind."""
        return vars(self) | {"_standalone": None}

    def _clone(self) -> Metric:
        args, kwargs = self._arguments
        return type(self)(*args, **kwargs)

    def add_variable(
        self,
        shape: Iterable[int] = (),
        initializer: InitializerLike = "zeros",
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> Variable:
        """Make a variable of this metric's state. ``add_weight`` is another name for it.

        Its ``assign``, ``assign_add`` and ``assign_sub`` cast their operand to its type.

        Args:
            shape: Its shape.
            initializer: Gives the value that it starts from, and is reset to.
            dtype: Its type; by default the metric's.
            name: Its name within the metric.
        """
        dtype = self.dtype if dtype is None else dtypes.as_dtype(dtype)
        initial = initializers.get(initializer)(tuple(shape), dtype=dtype)
        own_name = f"{self.name}/{name or 'variable'}"
        self._made.append(MetricVariable(initial, False, name=own_name, dtype=dtype))
        return self._made[-1]

    add_weight = add_variable

    def _state(self, name: str, *shape: int | None) -> Variable:
        """A variable that is made on first use, when the data has shown its shape."""
        if name not in self._by_name:
            if None in shape:
                raise ArgumentError(
                    f"'{self.name}' needs outputs whose last axis has a known size."
                )
            self._by_name[name] = self.add_variable([n or 0 for n in shape], name=name)
        if shape and self._by_name[name].shape != shape:
            raise ArgumentError(
                f"'{self.name}' has met outputs of another width before. Make a metric for each."
            )
        return self._by_name[name]

    @property
    def variables(self) -> list[Variable]:
        """The state: the metric's own variables, and those of the metrics that it holds."""
        return list(dict.fromkeys(self._held()))

    def _held(self) -> Iterator[Variable]:
        yield from self._made
        for each in nesting.leaves([x for name, x in vars(self).items() if name != "_arguments"]):
            if isinstance(each, Metric):
                yield from each._held()

    @_staged
    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> Any:
        """Take in a batch.

        Given arrays, it does so at once. Given tensors, it returns an op for a session to run;
        within ``train_step`` and ``test_step`` that op runs by itself.

        Args:
            y_true: The targets.
            y_pred: The predictions.
            sample_weight: Numbers or a boolean mask, one a row or one for each value.
        """
        assert self.function is not None
        y_pred = ops.convert_to_tensor(y_pred)
        y_pred = y_pred if y_pred.dtype.kind == "f" else ops.cast(y_pred, self.dtype)
        self._add_to_mean(self.function(like_predictions(y_true, y_pred)[0], y_pred), sample_weight)

    def _add_to_mean(self, values: TensorLike, sample_weight: TensorLike | None) -> None:
        totals = weighting.totals(ops.cast(values, self.dtype), sample_weight)
        self._state("total").assign_add(totals.value)
        self._state("count").assign_add(totals.weight)

    @_staged
    def result(self) -> Any:
        """The figure for all batches since the last reset.

        It is a number or an array, and within ``train_step`` and ``test_step`` a tensor.
        """
        return weighting.Totals(self._state("total"), self._state("count")).mean()

    def reset_state(self) -> None:
        """Forget all batches. ``fit`` does so before each epoch and each validation."""
        self._join_program()
        self._logged = None
        for variable in self.variables:
            if program_order.current() is None:
                variable.reset()
            else:
                ops.assign(variable, np.array(variable._initial()))

    def _check(self) -> None:
        """Raise if the state shows that the input was bad. Called outside the graph."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """``update_state``, and then ``result``."""
        if self.update_state(*args, **kwargs) is not None and program_order.current() is None:
            raise ArgumentError(
                f"'{self.name}' was given tensors, which have no values yet. Run the op that "
                "update_state returns, and then call result()."
            )
        return self.result()


def ratio(a: Tensor, b: Tensor) -> Tensor:
    """0 where ``b`` is 0."""
    return ops.where(ops.equal(b, 0), 0, a / ops.where(ops.equal(b, 0), 1, b))
