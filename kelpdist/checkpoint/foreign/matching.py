"""Goes through a model's layers, and makes each weight's value from another framework's file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kelpdist import checks, console
from kelpdist.checkpoint.foreign import flattening, formats, wiring
from kelpdist.checkpoint.foreign.layouts import LAYOUTS, Values, take_kernel
from kelpdist.checkpoint.foreign.source import Scope, Source, among, matching
from kelpdist.errors import ArgumentError, CheckpointError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.layers import BatchNormalization, Layer, LayerNormalization
from kelpdist.ops import Variable


@dataclass(frozen=True)
class MatchOptions:
    """The arguments of ``Model.load_weights``, checked."""

    layout: str
    names: Mapping[str, str]
    skip: Sequence[str]
    ignore: Sequence[str]
    transposed: Sequence[str]
    reorder_flattened: bool

    @staticmethod
    def of(layout: Any, names: Any, reorder_flattened: bool, **lists: Any) -> "MatchOptions":
        layout = checks.among("layout", str(layout).lower(), LAYOUTS)
        names = {} if names is None else names
        if not isinstance(names, Mapping) or not _are_texts([*names, *names.values()]):
            raise ArgumentError(f"names maps the model's names to the file's; got {names!r}.")
        for ours, theirs in names.items():
            if theirs.count("*") > ours.count("*"):
                raise ArgumentError(f"In names, {theirs!r} has more stars than {ours!r}.")
        for what, given in lists.items():
            lists[what] = [given] if isinstance(given, str) else given
            if not _are_texts(lists[what]):
                raise ArgumentError(
                    f"{what} is a list of names, with * for any text; got {given!r}."
                )
        return MatchOptions(layout, names, reorder_flattened=reorder_flattened, **lists)


def _are_texts(values: Any) -> bool:
    return isinstance(values, (list, tuple, set)) and all(isinstance(v, str) for v in values)


def values_for(
    model: Layer, ends: tuple[Sequence[Tensor], Sequence[Tensor]], path: Path, options: MatchOptions
) -> dict[Variable, Array]:
    """The new value of each weight that is not skipped. ``ends`` are the outputs and inputs."""
    kind = formats.format_of(path)
    if kind == formats.OWN and options.layout != "keras":
        raise CheckpointError(
            f"kelpdist wrote {path}, so it is not in the layout {options.layout!r}. Leave the "
            "layout out, or give 'keras', whose layouts are kelpdist's, to match by name."
        )
    stored = formats.read(path, kind)
    source = Source(stored, options.names, options.transposed)
    nodes = topological(ends[0], set(ends[1]))
    kernels = set() if options.layout == "keras" else wiring.convolution_kernels(nodes)
    walk = _Walk(source, options, kernels)
    if options.layout == "keras" and stored and set(stored) == _numbered(len(stored)):
        walk.numbers = {weight: number for number, weight in enumerate(model.weights)}
        for a, b in wiring.interchangeable(model, nodes):
            source.complain(
                "Layers that could be mixed up, as the file has no names (save it with "
                f"{formats.KERAS_BY_NAME})",
                f"{a.name!r} and {b.name!r}",
            )
    values = dict(walk.through(model, Scope(source, "")))
    for pattern in options.skip:
        if not any(matching(pattern, name) for name in walk.names):
            source.complain("Entries of skip= that match nothing", repr(pattern))
    # A graph without layers, such as an imported one, arranges its images as its source did.
    has_layers = any(isinstance(part, Layer) for part in model._children())
    if options.layout != "keras" and options.reorder_flattened and has_layers:
        _reorder(values, flattening.find(*ends), source)
    values = {weight: _converted(weight, value, source) for weight, value in values.items()}
    if problems := source.report(options.ignore):
        raise CheckpointError(
            f"{path}, in the layout {options.layout!r}, does not fit the model. Nothing was "
            f"changed.\n{problems}"
        )
    if walk.keras_epsilons and options.layout != "keras":
        console.notice(
            f"the layer {walk.keras_epsilons[0]!r} has epsilon=0.001, which a file of weights "
            "cannot set. PyTorch's default is 1e-5, and that of Chainer's batch normalization 2e-5."
        )
    return values


def _numbered(count: int) -> set[str]:
    return {f"arr_{number}" for number in range(count)}


class _Walk:
    def __init__(self, source: Source, options: MatchOptions, kernels: set[Tensor]) -> None:
        self._source, self._options = source, options
        self._kernels = kernels  # The file has these as (filters, channels, *window).
        self._done: set[Variable | Layer] = set()
        self.names: set[str] = set()
        self.numbers: dict[Variable, int] = {}  # For a file whose arrays have only an order.
        self.keras_epsilons: list[str] = []

    def through(self, layer: Layer, scope: Scope) -> Values:
        if layer in self._done or self._done.issuperset(layer.weights):
            return
        self._done.add(layer)
        if scope.path in self.names:
            scope.refuse("is the name of several layers. Give each a name of its own")
        self.names.add(scope.path)
        if scope.path and among(self._options.skip, scope.path):
            self._done.update(layer.weights)
            return
        if isinstance(layer, (BatchNormalization, LayerNormalization)) and layer.epsilon == 1e-3:
            self.keras_epsilons.append(scope.path)
        rules = {} if self.numbers else LAYOUTS[self._options.layout]
        rule = next((rules[kind] for kind in type(layer).__mro__ if kind in rules), None)
        for weight, value in rule(layer, scope) if rule else ():
            self._done.add(weight)
            yield weight, value
        children = layer._children()
        for child in children:
            if isinstance(child, Layer):
                yield from self.through(child, scope.within(child.name))
        for child in children:
            if isinstance(child, Variable) and child not in self._done:
                yield from self._as_it_is(child, layer, scope)

    def _as_it_is(self, weight: Variable, layer: Layer, scope: Scope) -> Values:
        """PyTorch and Chainer name a weight by its attribute, and Keras by its ``name``."""
        self._done.add(weight)
        attributes = [name for name, value in vars(layer).items() if value is weight]
        given = weight.name.rpartition(f"{layer.name}/")[2]
        name = next(filter(scope.has, [*attributes, given]), [*attributes, given][0])
        self.names.add(path := scope.within(name).path)
        if among(self._options.skip, path):
            return
        if self.numbers:
            yield weight, self._source.take(f"arr_{self.numbers[weight]}", weight.dims)
        elif weight in self._kernels:
            yield weight, take_kernel(scope, name, weight.dims)
        else:
            yield weight, scope.take(name, *weight.dims)


def _reorder(values: dict[Variable, Array], orders: flattening.Orders, source: Source) -> None:
    for (weight, axis), order in orders.by_weight.items():
        if weight in values:
            values[weight] = np.take(values[weight], order, axis)
    for node in orders.lost:
        source.complain(
            "Ops on a flattened image, behind which its order is unknown (transpose it to channels "
            "first before flattening, or pass reorder_flattened=False if the source did not)",
            node.label,
        )


def _converted(weight: Variable, value: Array, source: Source) -> Array:
    with np.errstate(all="ignore"):
        converted = np.asarray(value, weight.dtype, order="C")
    if value.dtype != weight.dtype:
        is_float = weight.dtype.kind == "f"
        lost = np.isinf(converted) & np.isfinite(value) if is_float else converted != value
        if lost.any():
            problem = f"{weight.label} is {weight.dtype}, which cannot hold {value[lost].flat[0]}"
            source.complain("Unusable", problem)
    return converted
