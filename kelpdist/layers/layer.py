"""The base of all layers: it builds weights on first use, and finds them all again."""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kelpdist import nesting, ops
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.dtypes import Array, DType, DTypeLike
from kelpdist.graph.graph import get_default_graph, name_scope
from kelpdist.graph.regions import Switch, region
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.layers import calls, phase, records
from kelpdist.layers.input_checks import InputChecksMixin
from kelpdist.layers.unsupported import WEIGHT_ADVICE, call_options, refuse_options, warn_of_masking
from kelpdist.nn import initializers, regularizers
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike
from kelpdist.nn.row_blocks import row_recipe
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.ops import Variable
from kelpdist.ops.debugging import loose_prints, with_prints
from kelpdist.ops.partitioned import PartitionedVariable


def _once(build: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """Let users call ``build`` themselves, without the first call's making the weights again."""

    @functools.wraps(build)
    def wrapped(layer: Layer, input_shape: Any = None) -> None:
        if layer._is_building:
            build(layer, input_shape)
        elif not layer.built:
            if isinstance(input_shape, list) and not any(map(np.ndim, input_shape)):
                input_shape = tuple(input_shape)
            variables = get_default_graph().collections["variables"]
            known = len(variables)
            with name_scope(layer.name):
                layer._build(input_shape)
            layer._adopt(variables[known:], None)
            layer._after_explicit_build(input_shape)

    return wrapped


class Layer(InputChecksMixin):
    """A function of tensors that owns weights. Subclass it, and write ``build`` and ``call``.

    A layer's weights are all variables that it makes or holds, and those of the layers that it
    holds or calls; nothing needs registering.

    In every layer, an initializer, a regularizer or an activation may be given by name, as an
    object, or as a function of your own.

    Args:
        name: Names the layer in messages, and is the prefix of its weights' names. By default it is
            the class's name in snake case, with a number if that is taken.
        trainable: Whether training changes the weights.
        dtype: The type of the weights. By default it is that of the first floating-point input, or
            float32 if there is none.
        input_shape: The shape of one example. In the first layer of a ``Sequential``, it takes the
            place of an ``Input``.
        **unsupported: Keras's arguments that have no counterpart, such as ``kernel_constraint`` and
            ``activity_regularizer``. Unless it is ``None`` or ``False``, each raises an
            ``UnsupportedError`` that names an alternative.
    """

    def __init__(
        self,
        *,
        name: str | None = None,
        trainable: bool = True,
        dtype: DTypeLike | None = None,
        input_shape: Iterable[int | None] | None = None,
        **unsupported: Any,
    ) -> None:
        refuse_options(type(self), unsupported)
        self._example_shape = input_shape  # In a Sequential's first layer, it stands for an Input.
        self.name = name or _default_name(type(self).__name__)
        self.dtype: DType | None = None if dtype is None else dtypes.as_dtype(dtype)
        self.built = self._is_building = False
        self.output_shape: Any = None  # That of the latest call.
        self._trainable = trainable
        self._made: list[Variable | Layer] = []
        self._frozen: dict[Variable, bool] = {}  # Whether each was trainable before.
        self._regularizers: list[tuple[Callable[[Tensor], Tensor], Variable]] = []
        self._added_losses: list[Tensor] = []
        self._recomputing = Switch()
        self._terminals = records.Terminals()

    def __init_subclass__(cls) -> None:
        if "build" in vars(cls):
            cls.build = _once(cls.build)  # type: ignore[method-assign]

    @_once
    def build(self, input_shape: Any) -> None:
        """Make the weights, with ``add_weight``.

        The first call of the layer does this, unless you have done it before.

        Args:
            input_shape: The shape of the input, batch axis included, with ``None`` for unknown
                sizes. For several inputs, the shapes are nested as the inputs are.
        """

    def _after_explicit_build(self, input_shape: Any) -> None:
        pass

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Compute the outputs. Override this method, but call the layer itself.

        It runs once for each use of the layer, to build the graph. If it has an argument
        ``training``, that is given a bool or a boolean scalar tensor.
        """
        raise NotImplementedError(f"{type(self).__name__} must define call(self, inputs).")

    def __call__(
        self, inputs: Any, *args: Any, training: phase.Flag | None = None, **kwargs: Any
    ) -> Any:
        """Apply the layer, and make its weights if this is its first use.

        Args:
            inputs: A tensor or an array, or nested lists, tuples and dicts of them.
            *args: Passed on to ``call``.
            training: A bool or a fed boolean scalar, which holds for the layers inside this one
                too. ``None`` takes the enclosing layer's flag, or else one that is true only in
                ``Model.fit``.
            **kwargs: Passed on to ``call``.
        """
        if "_made" not in vars(self):
            raise GraphError(f"{type(self).__name__}.__init__ must call super().__init__() first.")
        tensors = [self._as_tensor(each) for each in nesting.leaves(inputs, calls.is_numbers)]
        inputs = nesting.rebuild(inputs, iter(tensors), calls.is_numbers)
        graph = tensors[0].graph if tensors else get_default_graph()
        outer = records.calling.get()
        frame = records.Frame(self, [], [], outer.outermost if outer else self)
        if outer is not None and self not in outer.layer._made:
            outer.layer._made.append(self)
            if not outer.layer.trainable:
                self.trainable = False
        token = records.calling.set(frame)
        try:
            with graph.as_default(), phase.within(training), name_scope(self.name) as scope:
                graph.layer_scopes[scope], prints = self.name, len(loose_prints(graph))
                known, first_node = len(graph.collections["variables"]), len(graph.tensors)
                settled = self._children() if self.output_shape is not None else None
                warn_of_masking(self)
                if not self.built:
                    self._build_for(inputs, tensors)
                parameters = inspect.signature(self.call).parameters
                kwargs = call_options(type(self).__name__, parameters, kwargs)
                if "training" in parameters:
                    kwargs["training"] = phase.current()
                with region(graph, self._recomputing):
                    outputs = calls.apart_from(tensors, self.call(inputs, *args, **kwargs))
                outputs = with_prints(outputs, graph, since=prints)
                self._adopt(graph.collections["variables"][known:], settled)
                if outer is None:
                    calls.refuse_idle_assignments(
                        graph, first_node, lambda: [outputs, self._attributes()]
                    )
        finally:
            records.calling.reset(token)
        self._added_losses = frame.losses
        self.output_shape = calls.shapes_of(outputs)
        self._terminals.note(inputs, outputs, within=frame.outermost._terminals)
        results = [each for each in nesting.leaves(outputs) if isinstance(each, Tensor)]
        call = records.LayerCall(self._reference(), results, frame.losses, frame.inner)
        if outer is not None:
            outer.losses.extend(frame.losses)
            outer.inner.append(call)
        else:
            graph.collections["layer calls"].append(call)
        return outputs

    @records.shadowable_property
    def input(self) -> Any:
        """What went into the layer's first call. For a model, those are its own inputs."""
        return self._terminals.of(self.name, "input")[0]

    @records.shadowable_property
    def output(self) -> Any:
        """What came out of that call.

        ``kd.Model(model.input, layer.output)`` computes an inner layer's features, with the same
        weights.
        """
        return self._terminals.of(self.name, "output")[1]

    def _reference(self) -> calls.Reference[Layer]:
        return calls.Reference(self)

    def _as_tensor(self, value: TensorLike) -> Tensor:
        if isinstance(value, Tensor) or self.dtype is None or np.asarray(value).dtype.kind != "f":
            return ops.convert_to_tensor(value)
        return ops.constant(value, self.dtype)

    def _build_for(self, inputs: Any, tensors: list[Tensor]) -> None:
        if self.dtype is None:
            self.dtype = next((x.dtype for x in tensors if x.dtype.kind == "f"), None)
        self._build(calls.shapes_of(inputs))

    def _build(self, input_shape: Any) -> None:
        self._is_building = True
        try:
            self.build(input_shape)
        finally:
            self._is_building = False
        self.built = True

    def _adopt(self, new: list[Variable], settled: list[Variable | Layer] | None) -> None:
        """``settled`` is what the layer had before this call, if that was not its first."""
        if new and settled is not None:
            parts = [*settled, *self._held()]
            kept = {
                w for part in parts for w in (part.weights if isinstance(part, Layer) else [part])
            }
            if not kept.issuperset(new):
                raise GraphError(
                    f"The layer '{self.name}' makes new weights each time it is called, such as "
                    f"{next(w for w in new if w not in kept).label}, so what it learned would be "
                    "lost. Make its weights and inner layers in __init__ or build."
                )
        if new:
            owned = set(self.weights)
            self._made += [variable for variable in new if variable not in owned]
        if not self._trainable:
            self._freeze()

    def add_weight(
        self,
        shape: Iterable[int] = (),
        initializer: InitializerLike = "glorot_uniform",
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        regularizer: RegularizerLike = None,
        name: str | None = None,
        *,
        partitioned: bool = False,
        **unsupported: Any,
    ) -> Variable:
        """Make a variable that belongs to this layer.

        Args:
            shape: Its shape, with every size known.
            initializer: Makes its first value.
            dtype: Its type; by default the layer's.
            trainable: Whether optimizers update it.
            regularizer: A penalty on it, which counts among ``losses`` while it is trainable.
            name: Its name within the layer; by default ``"weight"``.
            partitioned: Whether to spread its rows over the ranks, as ``Embedding`` can.
            **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.
        """
        refuse_arguments(Layer.add_weight, unsupported, WEIGHT_ADVICE)
        sizes = shapes.as_shape(shape)
        if None in sizes:
            raise self.error(f"cannot make a weight of shape {sizes}: all sizes must be known.")
        dims = tuple(size or 0 for size in sizes)
        dtype = dtypes.as_dtype(next(t for t in (dtype, self.dtype, "float32") if t is not None))
        make, penalty = initializers.get(initializer), regularizers.get(regularizer)
        is_ours = isinstance(make, initializers.Initializer)
        if partitioned:
            rows = row_recipe(make, dims, dtype)
            variable: Variable = PartitionedVariable(rows, trainable, name=name or "weight")
        else:
            initial = make.recipe(dims, dtype) if is_ours else make(dims, dtype=dtype)  # type: ignore[attr-defined]
            variable = Variable(initial, trainable, name=name or "weight", dtype=dtype)
        if variable.shape != sizes:
            raise self.error(f"asked its initializer for {sizes}, and got {variable.shape}.")
        variable.drawn_by = make
        self._made.append(variable)
        if penalty is not None:
            self._regularizers.append((penalty, variable))
        return variable

    def add_loss(self, loss: Tensor) -> None:
        """From within ``call``, add a term to ``losses``, and so to what ``fit`` minimizes.

        Args:
            loss: The term. Its elements are summed.
        """
        if (frame := records.calling.get()) is None:
            raise GraphError(f"At {user_site()}: add_loss belongs inside a layer's call method.")
        frame.losses.append(ops.reduce_sum(loss))

    @property
    def losses(self) -> list[Tensor]:
        """The penalties on trainable weights, and what the latest call added with ``add_loss``."""
        return [*self._penalties(), *self._added_losses]

    def _penalties(self) -> list[Tensor]:
        layers = (part for part in self._parts() if isinstance(part, Layer))
        pairs = [pair for layer in layers for pair in layer._regularizers]
        return [penalty(weight) for penalty, weight in pairs if weight.trainable]

    def _parts(self) -> Iterator[Variable | Layer]:
        """This layer and all within it, each once: own weights first, and then inner layers'."""
        seen: set[int] = set()
        stack: list[Variable | Layer] = [self]
        while stack:
            if id(part := stack.pop()) not in seen:
                seen.add(id(part))
                yield part
                if isinstance(part, Layer):
                    stack += reversed(part._children())

    def _attributes(self) -> list[Any]:
        return [list(vars(part).values()) for part in self._parts() if isinstance(part, Layer)]

    def _held(self) -> Iterator[Variable | Layer]:
        return _held_in([value for name, value in vars(self).items() if name not in _BOOKKEEPING])

    def _children(self) -> list[Variable | Layer]:
        found = list(dict.fromkeys([*self._held(), *self._made]))
        weights = [part for part in found if isinstance(part, Variable)]
        weights.sort(key=lambda weight: weight.serial)
        return [*weights, *(part for part in found if isinstance(part, Layer))]

    @property
    def weights(self) -> list[Variable]:
        """All weights: the layer's own in the order of creation, then its inner layers'."""
        return [part for part in self._parts() if isinstance(part, Variable)]

    @property
    def trainable_weights(self) -> list[Variable]:
        """The weights that optimizers update."""
        return [weight for weight in self.weights if weight.trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        """The other weights, such as frozen ones and moving averages."""
        return [weight for weight in self.weights if not weight.trainable]

    @records.shadowable_property
    def variables(self) -> list[Variable]:
        """Another name for ``weights``."""
        return self.weights

    @records.shadowable_property
    def trainable_variables(self) -> list[Variable]:
        """Another name for ``trainable_weights``."""
        return self.trainable_weights

    @records.shadowable_property
    def non_trainable_variables(self) -> list[Variable]:
        """Another name for ``non_trainable_weights``."""
        return self.non_trainable_weights

    @property
    def trainable(self) -> bool:
        """Whether training changes the weights.

        Setting it freezes or unfreezes this layer and all layers inside it. Do so before calling
        ``minimize`` or ``compile``. A later change has no effect, of which ``fit`` warns.
        """
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        for layer in [part for part in self._parts() if isinstance(part, Layer)]:
            layer._trainable = bool(trainable)
            while trainable and layer._frozen:
                weight, weight_was_trainable = layer._frozen.popitem()
                weight.trainable, weight.frozen = weight_was_trainable, False
        if not trainable:
            self._freeze()

    def _freeze(self) -> None:
        # Each layer remembers its own, so that an inner one can be thawed alone.
        for layer in reversed([part for part in self._parts() if isinstance(part, Layer)]):
            if not layer._trainable:
                own = (each for each in layer._children() if isinstance(each, Variable))
                for weight in filter(lambda weight: weight.trainable or not weight.frozen, own):
                    layer._frozen[weight] = weight.trainable
                    weight.trainable, weight.frozen = False, True

    def count_params(self) -> int:
        """The number of elements in all weights, trainable or not."""
        return sum(math.prod(weight.dims) for weight in self.weights)

    def get_weights(self) -> list[Array]:
        """Copies of the weights' values, in the order of ``weights``.

        This needs no session, and one rank may call it alone unless a weight is partitioned.
        """
        return [weight.numpy() for weight in self.weights]

    def set_weights(self, weights: Sequence[ArrayLike]) -> None:
        """Replace the values of all weights, or of none if one does not fit.

        At the next run, all ranks take rank 0's values.

        Args:
            weights: An array for each weight, in the order of ``get_weights``.
        """
        own = self.weights
        if len(weights) != len(own):
            hint = "" if self.built else " It makes its weights when first called: call it first."
            raise ArgumentError(
                f"The layer '{self.name}' has {len(own)} weights, but got {len(weights)}.{hint}"
            )
        checked = [weight.checked(value) for weight, value in zip(own, weights, strict=True)]
        for weight, value in zip(own, checked, strict=True):
            weight.set_value(value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} '{self.name}'>"


_BOOKKEEPING = ("_made", "_frozen", "_regularizers", "_added_losses")


def _held_in(value: Any) -> Iterator[Variable | Layer]:
    if isinstance(value, (Variable, Layer)):
        yield value
    elif isinstance(value, (list, tuple, Mapping)):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _held_in(each)


def snake_case(class_name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", class_name).lower()


def _default_name(class_name: str) -> str:
    base = snake_case(class_name)
    taken = get_default_graph().collections[f"layers called {base}"]
    taken.append(base)
    return base if len(taken) == 1 else f"{base}_{len(taken) - 1}"
