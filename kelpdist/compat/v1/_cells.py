"""The base of recurrent cells, and the cells that have variables."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kelpdist import checks, nesting, ops
from kelpdist.compat.v1 import initializers
from kelpdist.compat.v1._arguments import refuse
from kelpdist.compat.v1._control import each_of
from kelpdist.compat.v1._scopes import (
    Scoped,
    layer_scope,
    layer_variable,
    variable_scope,
)
from kelpdist.compat.v1.layers._shared import known_channels
from kelpdist.errors import ArgumentError, ShapeError
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import DType, DTypeLike
from kelpdist.graph.graph import name_scope
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import snake_case
from kelpdist.layers.records import shadowable_property
from kelpdist.nn import activations


class LSTMStateTuple(NamedTuple):
    c: Any
    h: Any

    @property
    def dtype(self) -> DType:
        return self.c.dtype


class RNNCell(Scoped):
    """One step of a recurrent network: ``output, state = cell(inputs, state)``.

    A subclass has ``state_size`` and ``output_size``, and overrides ``call`` or ``__call__``.
    """

    state_size: Any
    output_size: Any
    # Many cells of old never call this class's __init__.
    trainable, built = True, False
    _base_name: str | None = None
    _dtype: DTypeLike | None = None
    _reuse: Any = None

    def __init__(
        self,
        trainable: bool = True,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        self.trainable, self._base_name, self._dtype = trainable, name, dtype
        self._reuse = kwargs.pop("_reuse", None)
        refuse(type(self).__name__, **kwargs)

    def __call__(self, inputs: Any, state: Any, scope: Any = None) -> tuple[Any, Any]:
        """The first call chooses the variable scope, and all later ones reuse it."""
        if self._scope is None:
            default = self._base_name or snake_case(type(self).__name__)
            with layer_scope(scope, default, self._reuse) as self._scope:
                pass
        reuse, names = self.built or self._reuse, self._scope.original_name_scope
        with (
            variable_scope(self._scope, reuse=reuse, auxiliary_name_scope=False),
            name_scope(names),
        ):
            if self._dtype is None:
                self._dtype = getattr(nesting.leaves(inputs)[0], "dtype", None)
            if not self.built:
                self.build(each_of(lambda x: ops.convert_to_tensor(x).get_shape(), inputs))
            result = self.call(inputs, state)
        self.built = True
        return result

    def build(self, inputs_shape: Any) -> None:
        """Make the variables, unless ``call`` gets them itself."""

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define call(self, inputs, state).")

    def add_weight(
        self,
        name: str,
        shape: Sequence[int],
        dtype: DTypeLike | None = None,
        initializer: Any = None,
        regularizer: Any = None,
        trainable: bool | None = None,
    ) -> ops.Variable:
        dtype = self._dtype if dtype is None else dtype
        trainable = self.trainable and trainable is not False
        return layer_variable(name, shape, dtype, initializer, regularizer, trainable)

    add_variable = add_weight

    def zero_state(self, batch_size: Any, dtype: DTypeLike) -> Any:
        if isinstance(batch_size, Tensor):
            batch_size = ops.ensure_shape(batch_size, ())
        with name_scope(f"{type(self).__name__}ZeroState"):
            return by_size(lambda shape: ops.zeros([batch_size, *shape], dtype), self.state_size)


def by_size(make: Callable[[shapes.Shape], Tensor], sizes: Any) -> Any:
    """A tensor for each size in a ``state_size``, nested in the same way."""

    def is_shape(part: Any) -> bool:
        return isinstance(part, shapes.ShapeList)

    made = (make(shapes.as_shape(size)) for size in nesting.leaves(sizes, is_shape))
    return nesting.rebuild(sizes, made, is_shape)


class _Gated(RNNCell):
    """As in TensorFlow, one kernel takes the input and the state, joined in this order."""

    def _set_up(
        self, units: int, activation: Any, reuse: Any, name: Any, dtype: Any, **kwargs: Any
    ) -> None:
        RNNCell.__init__(self, name=name, dtype=dtype, _reuse=reuse, **kwargs)
        self._num_units = checks.whole_number("num_units", units)
        self._activation = activations.get(activation or "tanh")

    @shadowable_property
    def state_size(self) -> Any:
        return self._num_units

    @shadowable_property
    def output_size(self) -> Any:
        return self._num_units

    def _affine(
        self, prefix: str, inputs_shape: Any, gates: int, kernel: Any = None, bias: Any = None
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """Makes a kernel and a bias with these initializers, and gives the map that they define."""
        if not isinstance(inputs_shape, tuple) or len(inputs_shape) != 2:
            raise ShapeError(
                f"At {user_site()}: {type(self).__name__} takes one step of shape (batch, "
                f"features), but got {inputs_shape}."
            )
        rows = known_channels(inputs_shape, type(self).__name__) + self.output_size
        columns = gates * self._num_units
        weights = self.add_weight(f"{prefix}kernel", [rows, columns], initializer=kernel)
        offsets = self.add_weight(
            f"{prefix}bias", [columns], initializer=bias or initializers.zeros
        )

        def apply(x: Any, h: Any) -> Tensor:
            if (joined := ops.concat([x, h], 1)).sizes[1] not in (None, rows):
                raise ShapeError(
                    f"At {user_site()}: this {type(self).__name__} was built for {inputs_shape[1]} "
                    f"inputs and a state of {self.output_size}, but got {joined.sizes[1]} in all. "
                    "Give each layer of a stack a cell of its own, and a state of its state_size."
                )
            return ops.matmul(joined, weights) + offsets

        return apply


class BasicRNNCell(_Gated):
    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        self._set_up(num_units, activation, reuse, name, dtype, **kwargs)

    def build(self, inputs_shape: Any) -> None:
        self._linear = self._affine("", inputs_shape, 1)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        output = self._activation(self._linear(inputs, state))
        return output, output


class GRUCell(_Gated):
    """The gates' columns are the reset gate's and then the update gate's."""

    def __init__(
        self,
        num_units: int,
        activation: Any = None,
        reuse: Any = None,
        kernel_initializer: Any = None,
        bias_initializer: Any = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        self._set_up(num_units, activation, reuse, name, dtype, **kwargs)
        self._initializers = kernel_initializer, bias_initializer

    def build(self, inputs_shape: Any) -> None:
        kernel, bias = self._initializers
        self._gates = self._affine("gates/", inputs_shape, 2, kernel, bias or initializers.ones)
        self._candidate = self._affine("candidate/", inputs_shape, 1, kernel, bias)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        reset, update = map(ops.sigmoid, ops.split(self._gates(inputs, state), 2, 1))
        candidate = self._activation(self._candidate(inputs, reset * state))
        output = update * state + (1 - update) * candidate
        return output, output


class LSTMCell(_Gated):
    """The kernel's columns hold the input gate, the candidate, the forget and the output gate."""

    def __init__(
        self,
        num_units: int,
        use_peepholes: bool = False,
        cell_clip: float | None = None,
        initializer: Any = None,
        num_proj: int | None = None,
        proj_clip: float | None = None,
        num_unit_shards: int | None = None,
        num_proj_shards: int | None = None,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        refuse("LSTMCell", num_unit_shards=num_unit_shards, num_proj_shards=num_proj_shards)
        self._set_up(num_units, activation, reuse, name, dtype, **kwargs)
        self._use_peepholes, self._cell_clip, self._proj_clip = use_peepholes, cell_clip, proj_clip
        self._initializer, self._forget_bias = initializer, forget_bias
        self._num_proj = None if num_proj is None else checks.whole_number("num_proj", num_proj)
        self._state_is_tuple = state_is_tuple

    @shadowable_property
    def state_size(self) -> Any:
        sizes = LSTMStateTuple(self._num_units, self._num_proj or self._num_units)
        return sizes if self._state_is_tuple else sum(sizes)

    @shadowable_property
    def output_size(self) -> Any:
        return self._num_proj or self._num_units

    def build(self, inputs_shape: Any) -> None:
        units, initializer = self._num_units, self._initializer
        self._gates = self._affine("", inputs_shape, 4, initializer)
        self._peepholes = {
            gate: self.add_weight(f"w_{gate}_diag", [units], initializer=initializer)
            for gate in ("fio" if self._use_peepholes else "")
        }
        if self._num_proj:
            shape = [units, self.output_size]
            self._projection = self.add_weight("projection/kernel", shape, initializer=initializer)

    def call(self, inputs: Any, state: Any) -> tuple[Any, Any]:
        if not self._state_is_tuple:
            state = ops.split(state, [self._num_units, self.output_size], 1)
        elif not isinstance(state, (list, tuple)) or len(state) != 2:
            raise ArgumentError(f"At {user_site()}: an LSTM's state is (c, h), got {state!r}.")
        c, h = state
        i, candidate, f, o = ops.split(self._gates(inputs, h), 4, 1)

        def gate(name: str, x: Tensor, c: Tensor) -> Tensor:
            return ops.sigmoid(x + self._peepholes[name] * c if self._peepholes else x)

        c = gate("f", f + self._forget_bias, c) * c + gate("i", i, c) * self._activation(candidate)
        c = _clipped(c, self._cell_clip)
        h = gate("o", o, c) * self._activation(c)
        if self._num_proj:
            h = _clipped(ops.matmul(h, self._projection), self._proj_clip)
        return h, LSTMStateTuple(c, h) if self._state_is_tuple else ops.concat([c, h], 1)


def _clipped(x: Tensor, limit: float | None) -> Tensor:
    return x if limit is None else ops.clip_by_value(x, -limit, limit)


class BasicLSTMCell(LSTMCell):
    def __init__(
        self,
        num_units: int,
        forget_bias: float = 1.0,
        state_is_tuple: bool = True,
        activation: Any = None,
        reuse: Any = None,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            num_units,
            forget_bias=forget_bias,
            state_is_tuple=state_is_tuple,
            activation=activation,
            reuse=reuse,
            name=name,
            dtype=dtype,
            **kwargs,
        )
