"""``Model``: a layer that can be compiled, trained, evaluated and saved, as in Keras."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from kelpdist import checks, console, nesting, ops, optimizers
from kelpdist.errors import ArgumentError, GraphError
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.graph import get_default_graph
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Input, Layer, phase
from kelpdist.layers.calls import Reference
from kelpdist.nn.unsupported import refuse_arguments
from kelpdist.optimizers import OptimizerLike
from kelpdist.training import lifetime, overview, prediction
from kelpdist.training import unsupported as keras_only
from kelpdist.training.batches import (
    Arrays,
    Batch,
    Batches,
    BatchIterable,
    as_validation,
    holds_arrays,
    split_off_validation,
)
from kelpdist.training.callbacks import Callback, History
from kelpdist.training.fixed_epochs import FixedEpochs
from kelpdist.training.loop import Loop
from kelpdist.training.model_files import FilesMixin
from kelpdist.training.network import Network, Tensors
from kelpdist.training.objective import Losses, LossWeights, Metrics, Objective
from kelpdist.training.progress import Progress
from kelpdist.training.runner import Runner
from kelpdist.training.step_methods import StepsMixin
from kelpdist.training.steps import in_order


class Model(StepsMixin, FilesMixin):
    """A layer that can be compiled, trained, evaluated and saved.

    ``Model(inputs, outputs)`` wraps what was built between those tensors. A subclass passes
    neither, and defines ``call``. Under mpirun, every rank passes the whole data to every method,
    and gets the results for the whole data. To train in another way, override ``train_step``.

    Args:
        inputs: A ``kd.Input``, or a list or dict of them.
        outputs: A tensor, or a list or dict of them. Each output is named by its key in the dict,
            or else after the layer that made it.
        **options: The options of every ``Layer``, such as ``name`` and ``dtype``.

    Attributes:
        optimizer: The optimizer that ``compile`` chose.
        history: What the latest ``fit`` returned.
        stop_training: A callback sets this to end ``fit``.
    """

    def __init__(
        self, inputs: Tensors | None = None, outputs: Tensors | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.optimizer: optimizers.Optimizer | None = None
        self.stop_training = False
        self.history: History | None = None
        self._network: Network | None = None
        self._runner = Runner(self, get_default_graph())
        self._in_graph: Reference[Layer] = Reference(self, is_weak=True)
        lifetime.note_creation(self)
        if (inputs is None) != (outputs is None):
            raise ArgumentError("Model takes both inputs and outputs, or neither in a subclass.")
        if inputs is not None:
            self._wrap(Network(inputs, outputs))

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if hasattr(self, "_in_graph") and not is_finalizing():
            lifetime.note_deletion(self)

    def _reference(self) -> Reference[Layer]:
        return self._in_graph

    def _after_explicit_build(self, input_shape: Any) -> None:
        if isinstance(input_shape, tuple) and self._runner.network is None:
            self._runner.declare(Input(input_shape[1:], self._input_dtype()))

    def _input_dtype(self) -> DTypeLike:
        return "float32" if self.dtype is None else self.dtype

    def _wrap(self, network: Network) -> None:
        self._network = self._runner.network = network
        self._runner.graph, self._runner.is_declared = network.graph, True
        self._terminals.tensors = network.inputs, network.outputs
        self._made += network.layers
        owned = set(self.weights)
        self._made += [each for each in dict.fromkeys(network.variables) if each not in owned]
        self._added_losses, self.built = network.added_losses, True
        if not self._trainable:
            self.trainable = False

    def call(self, inputs: Any, training: phase.Flag) -> Any:
        if self._network is None:
            hint = " To evaluate or validate without, write test_step." * self._has_own_step(True)
            raise GraphError(
                f"{type(self).__name__} needs inputs and outputs, or a call method.{hint}"
            )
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
        """The input tensors, as a flat list."""
        return list(self._runner.built_network().input_list)

    @property
    def outputs(self) -> list[Tensor]:
        """The output tensors, as a flat list."""
        return list(self._runner.built_network().output_list)

    @property
    def layers(self) -> list[Layer]:
        """The model's own layers, without the layers inside those."""
        return [part for part in self._children() if isinstance(part, Layer)]

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        """Find one of ``layers``, by its name or by its place.

        Args:
            name: The layer's name.
            index: Its place. Unlike in Keras, an ``Input`` is no layer, and has none.
        """
        layers = self.layers
        if name is not None and index is None:
            return checks.one_of("layer", name, {layer.name: layer for layer in layers})
        if name is not None or index is None or not -len(layers) <= index < len(layers):
            raise ArgumentError(
                f"get_layer takes either a name, or an index of one of the {len(layers)} layers of "
                f"'{self.name}'; got name={name!r} and index={index!r}."
            )
        return layers[index]

    def summary(self, **unsupported: Any) -> None:
        """Print a table of the layers, their output shapes and their numbers of weights.

        Args:
            **unsupported: Keras's arguments, which raise an ``UnsupportedError``.
        """
        refuse_arguments(Model.summary, unsupported, keras_only.SUMMARY)
        self._check_built()
        console.print(overview.table(self, self.layers))

    def compile(
        self,
        optimizer: OptimizerLike = "adam",
        loss: Losses | None = None,
        loss_weights: LossWeights | None = None,
        metrics: Metrics | None = None,
        *,
        device: str = "auto",
        strict: bool = False,
        transport: Literal["exact", "bfloat16"] = "exact",
        precision: Literal["float32", "bfloat16"] | None = None,
        **unsupported: Any,
    ) -> None:
        """Choose how to train. Layers that are frozen at this call stay frozen in ``fit``.

        With several outputs, ``loss``, ``loss_weights`` and ``metrics`` may each be a dict by
        output name, or a list with an entry for each output.

        Args:
            optimizer: An optimizer, or its name.
            loss: A loss, its name, or a function of ``(y_true, y_pred)``. Regularizers' penalties
                and ``add_loss`` terms are added to it.
            loss_weights: The factor of each output's loss; 1 by default.
            metrics: What to log beside the loss: metrics, their names, or functions. A flat list
                applies to every output; a list of lists has one for each.
            device: Where to compute, as in ``Session``.
            strict: Raise instead of warning if an op cannot be split among the ranks.
            transport: How gradients travel between the ranks, as in ``Session``.
            precision: That of products and convolutions, as in ``Session``. The default is
                ``"float32"``, or for a loaded model the one that it was saved with.
            **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.
        """
        refuse_arguments(Model.compile, unsupported, keras_only.COMPILE)
        self.optimizer = optimizers.get(optimizer)
        self._runner.configure(
            Objective(loss, loss_weights, metrics),
            device=device,
            strict=strict,
            transport=transport,
            precision=precision,
        )

    def fit(
        self,
        x: Arrays | BatchIterable,
        y: Arrays | None = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | Literal["auto"] = "auto",
        callbacks: Callback | Sequence[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Arrays | BatchIterable | None = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Arrays | None = None,
        initial_epoch: int = 0,
        *,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        on_nonfinite: Literal["stop", "skip"] = "stop",
        **unsupported: Any,
    ) -> History:
        """Train the model.

        Args:
            x: The inputs: an array, or a list or a dict by name with one for each input. Or a
                ``DataLoader`` or other iterable of ``(x, y)`` or ``(x, y, sample_weight)`` batches;
                then leave out ``y``, ``batch_size`` and ``sample_weight``. Where no ``kd.Input``
                says otherwise, floats are fed as float32, or as the model's ``dtype``.
            y: The targets: an array, or a list or a dict by name with one for each output.
            batch_size: The rows of a step, on all ranks together; 32 by default, or for L-BFGS all.
            epochs: Train until this many epochs are done, those before ``initial_epoch`` included.
            verbose: 0 for silence, 2 for a line an epoch, and otherwise progress within the epochs
                too. All of it goes to stderr.
            callbacks: Instances of ``kd.callbacks.Callback``, which are called in this order.
            validation_split: The fraction of the arrays to validate on instead of training on it.
                These are the last rows, before any shuffling.
            validation_data: ``(x, y)``, ``(x, y, sample_weight)`` or a loader, to evaluate after
                each epoch. It overrides ``validation_split``. Its logs start with ``val_``.
            shuffle: Take the arrays' rows in a new order each epoch. A loader keeps its own order.
            class_weight: Sample weights by class number, for one array ``y``; 1 for other classes.
            sample_weight: Each row's weight in the loss and the metrics, for all outputs or, like
                ``y``, for each.
            initial_epoch: The epoch to start at, counted from 0.
            steps_per_epoch: The batches in an epoch, if not one pass over the data. Each epoch goes
                on where the last one ended, and a new pass begins whenever the data runs out.
            validation_steps: Validate on no more than this many batches.
            validation_batch_size: The batch size for validating on arrays, if not ``batch_size``.
            on_nonfinite: A step whose loss or gradient is NaN or infinite changes nothing.
                ``"stop"`` then raises ``NonFiniteError``; ``"skip"`` goes on, and counts the step
                in the log ``skipped_steps``.
            **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.

        Returns:
            The logs of every epoch.
        """
        refuse_arguments(Model.fit, unsupported, keras_only.FIT)
        if isinstance(self.optimizer, optimizers.LBFGS) and batch_size is None and holds_arrays(x):
            batch_size, shuffle = sys.maxsize, False
        data, held_out = Batch(x, y, sample_weight), None
        if validation_data is not None:
            held_out = as_validation(validation_data)
        elif validation_split:
            data, held_out = split_off_validation(data, validation_split)
        if validation_steps is not None:
            checks.whole_number("validation_steps", validation_steps)
        validation = None
        if held_out is not None:
            own_size = validation_batch_size or (None if held_out.y is None else batch_size)
            validation = Batches(held_out, own_size, limit=validation_steps)
        given = data, batch_size, shuffle, class_weight

        self.history = history = History()
        callbacks = [callbacks] if isinstance(callbacks, Callback) else callbacks
        shown = [Progress(within_epochs=verbose != 2)] if verbose else []
        Loop(
            self,
            self._runner,
            Batches(*given) if steps_per_epoch is None else FixedEpochs(steps_per_epoch, *given),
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
        x: Arrays | BatchIterable,
        y: Arrays | None = None,
        batch_size: int | None = None,
        verbose: int | Literal["auto"] = 0,
        sample_weight: Arrays | None = None,
        *,
        steps: int | None = None,
        return_dict: bool = False,
        **unsupported: Any,
    ) -> float | list[float] | dict[str, float]:
        """Compute the loss and the metrics over all the data.

        Args:
            x: The inputs, or an iterable of batches, as in ``fit``.
            y: The targets.
            batch_size: The rows of a run, on all ranks together; 32 by default.
            verbose: If not 0, print the results to stderr.
            sample_weight: Each row's weight in the loss and the metrics.
            steps: Evaluate no more than this many batches.
            return_dict: Return the results as a dict by name.
            **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.

        Returns:
            The loss alone, or a list of the loss and the other logs if there are any.
        """
        refuse_arguments(Model.evaluate, unsupported, keras_only.EVALUATE)
        limit = None if steps is None else checks.whole_number("steps", steps)
        batches = Batches(Batch(x, y, sample_weight), batch_size, limit=limit)
        logs = self._runner.evaluate(batches).logs()
        if verbose:
            console.notice(overview.figures(logs))
        figures = list(logs.values())
        return logs if return_dict else figures[0] if len(figures) == 1 else figures

    def predict(
        self,
        x: Arrays | BatchIterable,
        batch_size: int | None = None,
        verbose: int | Literal["auto"] = 0,
        **unsupported: Any,
    ) -> Any:
        """Compute the outputs for every row. Inputs without a batch axis go whole into each run.

        Args:
            x: The inputs, or an iterable of batches, as in ``fit``. Targets in batches are ignored.
            batch_size: The rows of a run, on all ranks together. The default is 32, or all the data
                at once if the model's first axis may not be the batch.
            verbose: Has no effect.
            **unsupported: Keras's other arguments, which raise an ``UnsupportedError``.

        Returns:
            Arrays with the rows in order, nested as the model's outputs are.
        """
        refuse_arguments(Model.predict, unsupported, keras_only.PREDICT)
        return prediction.predict(self._runner, self.name, x, batch_size)

    def explain(
        self,
        x: Arrays,
        y: Arrays | None = None,
        ranks: int | None = None,
        *,
        hosts: int | None = None,
        link: float | None = None,
        rank: int = 0,
        passes: bool = False,
    ) -> str:
        """Describe a training step on one batch, as ``Session.explain`` does. It trains nothing.

        The lines that it shows are those at which the layers were first called.

        Args:
            x: The inputs of one whole batch.
            y: Its targets.
            ranks: How many ranks to plan for; by default, those of the job.
            hosts: Over how many machines they are spread evenly.
            link: The Mbit/s between them.
            rank: Whose plan to show.
            passes: Instead of the report, show the program after each stage of the compiler.
        """
        if not holds_arrays(x):
            raise ArgumentError(
                "explain takes one batch, as x and y. Take it from the loader first."
            )
        batch = Batches(Batch(x, y), sys.maxsize).peek()
        return self._runner.explain(
            batch, ranks=ranks, hosts=hosts, link=link, rank=rank, passes=passes
        )
