"""``Model``: a layer that can be compiled, trained, evaluated and saved, as in Keras."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from kelpdist import checks, console, nesting, ops, optimizers
from kelpdist.checkpoint import archive, weights
from kelpdist.checkpoint.foreign.matching import Wishes
from kelpdist.errors import ArgumentError, DataError, GraphError, UnsupportedError
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Input, Layer, phase
from kelpdist.ops.sources import batch_axis_of
from kelpdist.training import overview, saving
from kelpdist.training.batches import (
    Batch,
    Batches,
    as_validation,
    holds_arrays,
    split_off_validation,
    weighted_by_class,
)
from kelpdist.training.callbacks import Callback, History
from kelpdist.training.loop import Loop
from kelpdist.training.network import Network
from kelpdist.training.objective import Objective
from kelpdist.training.progress import Progress
from kelpdist.training.runner import Runner
from kelpdist.training.steps import in_order

_STEP_HOOKS = {"train_step", "test_step", "predict_step", "compute_loss", "compute_metrics"}


class Model(Layer):
    """``Model(inputs, outputs)`` wraps what was built between them; or subclass it with ``call``.

    Under mpirun every method takes the whole data on every rank, and gives global results.
    """

    def __init__(self, inputs: Any = None, outputs: Any = None, **options: Any) -> None:
        super().__init__(**options)
        self.optimizer: optimizers.Optimizer | None = None
        self.stop_training = False
        self.history: History | None = None
        self._network: Network | None = None
        self._runner = Runner(self, get_default_graph())
        if (inputs is None) != (outputs is None):
            raise ArgumentError("Model takes both inputs and outputs, or neither in a subclass.")
        if inputs is not None:
            self._wrap(Network(inputs, outputs))

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in _STEP_HOOKS.intersection(vars(cls)):
            raise UnsupportedError(
                f"{cls.__name__}.{name} would never be called, as fit compiles its own step. Pass "
                "compile a loss function, use add_loss in call, or write the loop with a Session."
            )

    def _after_explicit_build(self, input_shape: Any) -> None:
        if isinstance(input_shape, tuple) and self._runner.network is None:
            self._runner.declare(Input(input_shape[1:], self._input_dtype()))

    def _input_dtype(self) -> Any:
        return "float32" if self.dtype is None else self.dtype

    def _wrap(self, network: Network) -> None:
        self._network = self._runner.network = network
        self._runner.graph, self._runner.is_declared = network.graph, True
        self._made += network.layers
        owned = set(self.weights)
        self._made += [each for each in dict.fromkeys(network.variables) if each not in owned]
        self._added_losses, self.built = network.added_losses, True
        if not self._trainable:
            self.trainable = False

    def call(self, inputs: Any, training: phase.Flag) -> Any:
        if self._network is None:
            raise GraphError(f"{type(self).__name__} needs inputs and outputs, or a call method.")
        given, expected = nesting.leaves(inputs), self._network.input_list
        if isinstance(inputs, Mapping) and len(inputs) == len(given):
            given = in_order("the inputs", inputs, self._network.input_names)
        if len(given) != len(expected):
            raise self.error(f"takes {len(expected)} inputs, but got {len(given)}.")
        for x, declared in zip(given, expected, strict=True):
            if declared.shape is not None:
                self.check_input(x, declared.shape)
        cast = [ops.cast(x, declared.dtype) for x, declared in zip(given, expected, strict=True)]
        outputs, added_losses = self._network.apply(cast, training)
        for loss in added_losses:
            self.add_loss(loss)
        return outputs

    @property
    def inputs(self) -> list[Tensor]:
        return list(self._runner.built_network().input_list)

    @property
    def outputs(self) -> list[Tensor]:
        return list(self._runner.built_network().output_list)

    @property
    def layers(self) -> list[Layer]:
        return [part for part in self._children() if isinstance(part, Layer)]

    def get_layer(self, name: str) -> Layer:
        return checks.one_of("layer", name, {layer.name: layer for layer in self.layers})

    def summary(self) -> None:
        """Print a table of the layers, their output shapes and their numbers of weights."""
        self._check_built()
        console.print(overview.table(self, self.layers))

    def compile(
        self,
        optimizer: Any = "adam",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        *,
        device: str = "auto",
        strict: bool = False,
        transport: str = "exact",
    ) -> None:
        """Choose how to train. For several outputs, give lists or dicts by output name.

        ``device``, ``strict`` and ``transport`` are those of ``Session``.
        """
        self.optimizer = optimizers.get(optimizer)
        self._runner.configure(
            Objective(loss, loss_weights, metrics),
            device=device,
            strict=strict,
            transport=transport,
        )

    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Sequence[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        *,
        validation_batch_size: int | None = None,
        on_nonfinite: str = "stop",
    ) -> History:
        """Train on arrays, or on a loader of ``(x, y)`` or ``(x, y, sample_weight)`` batches.

        ``batch_size`` (32 by default) counts the rows of all ranks together. ``verbose`` is 0
        for silence, 2 for a line an epoch, and otherwise shows progress too, all on stderr.
        A step whose loss or gradient is not finite changes nothing, and is an error unless
        ``on_nonfinite`` is ``"skip"``.
        """
        data, held_out = Batch(x, y, sample_weight), None
        if validation_data is not None:
            held_out = as_validation(validation_data)
        elif validation_split:
            data, held_out = split_off_validation(data, validation_split)
        if class_weight is not None:
            data = weighted_by_class(data, class_weight)
        validation = None
        if held_out is not None:
            own_size = validation_batch_size or (None if held_out.y is None else batch_size)
            validation = Batches(held_out, own_size)

        self.history = history = History()
        callbacks = [callbacks] if isinstance(callbacks, Callback) else callbacks
        shown = [Progress(within_epochs=verbose != 2)] if verbose else []
        Loop(
            self,
            self._runner,
            Batches(data, batch_size, shuffle),
            validation,
            range(
                checks.whole_number("initial_epoch", initial_epoch, minimum=0),
                checks.whole_number("epochs", epochs, minimum=0),
            ),
            [*(callbacks or ()), history, *shown],
            on_nonfinite,
        ).run()
        return history

    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = 0,
        sample_weight: Any = None,
        *,
        return_dict: bool = False,
    ) -> Any:
        """The loss, or ``[loss, *metrics]`` if there are metrics, over all the data."""
        logs = self._runner.evaluate(Batches(Batch(x, y, sample_weight), batch_size)).logs()
        if verbose:
            console.notice(overview.figures(logs))
        return logs if return_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]

    def predict(self, x: Any, batch_size: int | None = None, verbose: int | str = 0) -> Any:
        """The outputs for every row, in order, nested as the model's outputs are.

        Inputs without a batch axis go whole into each run. A model whose first axis may not be
        the batch runs on all the data at once, unless you give a ``batch_size``.
        """
        results = [self._runner.predict(each) for each in self._cut(x, batch_size)]
        if len(results) == 1:
            return results[0]
        if not results:
            raise DataError("There is nothing to predict: the data has no rows.")
        columns = zip(*map(nesting.leaves, results), strict=True)
        joined = (
            np.concatenate(parts) if np.ndim(parts[0]) else np.array(parts) for parts in columns
        )
        return nesting.rebuild(results[0], joined)

    def _cut(self, x: Any, batch_size: int | None) -> Iterable[Any]:
        network = self._runner.network
        if network is not None and self._runner.is_declared and holds_arrays(x):
            has_rows = [batch_axis_of(each) == 0 for each in network.input_list]
            gives_rows = any(has_rows) and all(batch_axis_of(y) == 0 for y in network.output_list)
            if batch_size is None and not (gives_rows and network.leads_with_batch):
                return [x]
            if not gives_rows:
                raise ArgumentError(
                    f"'{self.name}' has no open first axis in its inputs and all its outputs, so "
                    "it cannot run batch by batch. Leave out batch_size."
                )
            if not all(has_rows):
                names = network.input_names
                arrays = dict(zip(names, in_order("x", x, names), strict=True))
                cut = dict(itertools.compress(arrays.items(), has_rows))
                return (arrays | batch.x for batch in Batches(Batch(cut), batch_size))
        return (batch.x for batch in Batches(Batch(x), batch_size))

    def save(self, path: archive.PathLike) -> None:
        """Write the model for ``kd.load_model``. Rank 0 alone writes, and waits for no other."""
        saving.save_model(path, self, self._runner.built_network())

    def save_weights(self, path: archive.PathLike) -> None:
        """Like ``save``, without the graph."""
        self._check_built()
        weights.save(path, self.weights)

    def load_weights(
        self,
        path: archive.PathLike,
        *,
        layout: str | None = None,
        names: Mapping[str, str] | None = None,
        skip: Sequence[str] = (),
        ignore: Sequence[str] = (),
        transposed: Sequence[str] = (),
        reorder_flattened: bool = True,
    ) -> None:
        """Take all weights from a file, or none if any does not fit.

        kelpdist's own files go by order. Any other safetensors, NPZ or JSON file needs its
        ``layout``, "pytorch", "chainer" or "keras", and goes by the layers' names. ``names`` maps
        the model's names to the file's. Layers in ``skip`` keep their weights. Arrays in ``ignore``
        may go unused, and those in ``transposed`` are stored the other way round. ``*`` stands for
        any text. Give ``reorder_flattened=False`` if the source flattened images channels last.
        """
        self._check_built()
        if layout is not None:
            wishes = Wishes.of(
                layout, names, reorder_flattened, skip=skip, ignore=ignore, transposed=transposed
            )
            weights.load_foreign(path, self, self._ends(), wishes)
        elif names or skip or ignore or transposed:
            raise ArgumentError(
                "Weights are matched by name only with a layout: 'pytorch', 'chainer', or 'keras', "
                "which is kelpdist's too."
            )
        else:
            weights.load(path, self.weights)

    def _ends(self) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs and inputs; for a model that was only called on tensors, those calls'."""
        if (network := self._runner.network) is not None:
            return network.output_list, network.input_list
        calls = [c for w in self.weights[:1] for c in w.graph.collections["layer calls"]]
        return [y for call in calls if self in call.layer._parts() for y in call.outputs], []

    def _check_built(self) -> None:
        if not self.built:
            raise GraphError(f"'{self.name}' has no weights yet. Call it, or start with kd.Input.")
