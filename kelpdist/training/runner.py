"""Runs a model on batches. It builds the graph that each form of batch needs, when first met."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kelpdist import checks, console, nesting, ops
from kelpdist.backends.precision import PRECISIONS, Precision
from kelpdist.errors import DataError, GraphError, UnsupportedError
from kelpdist.graph import dtypes, shapes
from kelpdist.graph.graph import Graph
from kelpdist.graph.shapes import Shape
from kelpdist.graph.sites import user_site
from kelpdist.graph.tensor import Tensor
from kelpdist.metrics import Metric
from kelpdist.ops import Variable
from kelpdist.optimizers import Optimizer
from kelpdist.runtime.session import Session
from kelpdist.training import lifetime, nonfinite
from kelpdist.training.batches import Batch, Batches, arrays_of, is_one_array
from kelpdist.training.compiled_state import CompiledState
from kelpdist.training.network import Network
from kelpdist.training.objective import Objective
from kelpdist.training.own_step import OwnStep
from kelpdist.training.steps import CompiledStep, Step, input_feeds, placeholder_for, takes_kind
from kelpdist.training.tally import MetricStates, Tally

if TYPE_CHECKING:
    from kelpdist.training.model import Model

NOT_COMPILED = "Call compile(optimizer, loss) before fit, evaluate or explain."


class _Shortcut(NamedTuple):
    """What a batch of this form came to. The next one nearly always has the same."""

    form: list[Any]
    training: bool
    step: Step
    feeds: Callable[[Batch], dict[Tensor, Any]]


class Runner:
    def __init__(self, model: Model, graph: Graph) -> None:
        self._model, self.graph = model, graph
        self.network: Network | None = None
        # Whether the user gave the inputs' shapes. If not, they are read off the batches.
        self.is_declared = False
        self._objective: Objective | None = None
        self._options: dict[str, Any] = {}
        self.default_precision: Precision = "float32"  # A loaded model has its own.
        self._precision: Precision | None = None
        self._steps: list[CompiledStep] = []
        self._own_steps: list[OwnStep] = []
        self._metric_states = MetricStates()
        self._shortcut: _Shortcut | None = None
        self._compiled = CompiledState()
        self._optimizer: Optimizer | None = None  # The one that the steps so far were built with.
        self.has_loaded_optimizer = False

    def configure(
        self, objective: Objective, precision: Precision | None, **session_options: Any
    ) -> None:
        if precision is not None:
            checks.among("precision", precision, PRECISIONS)
        self._precision, self.has_loaded_optimizer = precision, False
        self._objective, self._steps, self._shortcut = objective, [], None
        self._options, self._optimizer, self._own_steps = session_options, None, []
        self.__dict__.pop("session", None)
        self._compiled = CompiledState(self._model.weights)

    def warn_of_changes_since_compile(self) -> None:
        self._compiled.warn_of_changes(self._model.name)
        if self.has_loaded_optimizer:
            self.has_loaded_optimizer = False
            console.notice(
                f"The optimizer of '{self._model.name}' starts afresh, as a saved model holds only "
                "its settings. To resume a training exactly, use kd.callbacks.Checkpoint."
            )
        if self._optimizer not in (None, self._model.optimizer):
            self._optimizer = None
            console.warn(
                f"The optimizer of '{self._model.name}' was replaced, but fit has built its step "
                "with the earlier one. For the change to count, pass it to compile.",
                user_site(),
            )

    @property
    def is_compiled(self) -> bool:
        return self._objective is not None

    @property
    def objective(self) -> Objective:
        if self._objective is None:
            raise GraphError(NOT_COMPILED)
        return self._objective

    def compiled_metrics(self) -> list[Metric]:
        if self._objective is None:
            return []
        names = None if self.network is None else self.network.output_names
        with self.graph.as_default():
            return self._objective.known_metrics(names)

    def other_variables(self) -> list[Variable]:
        """What the model's own steps train with, beside its weights and its compiled optimizer."""
        optimizer = self._model.optimizer
        known = {*self._model.weights, *(optimizer.variables if optimizer else ())}
        used = (v for step in self._own_steps if step.guard is not None for v in step.variables)
        return [variable for variable in dict.fromkeys(used) if variable not in known]

    @property
    def precision(self) -> Precision:
        return self._precision or self.default_precision

    @functools.cached_property
    def session(self) -> Session:
        lifetime.free_deleted_models(self.graph)
        return Session(self.graph, precision=self.precision, **self._options)

    def declare(self, inputs: Any) -> None:
        self._trace(inputs)
        self.is_declared = True

    def forget_network(self) -> None:
        self.network, self._steps, self._own_steps, self._shortcut = None, [], [], None

    def built_network(self) -> Network:
        if self.network is None and self._own_steps and self._model._terminals.tensors:
            inputs = self._model._terminals.tensors[0]  # Those that a step has called it on.
            with self.graph.as_default():
                fed = (ops.placeholder(x.dtype, x.shape, "x") for x in nesting.leaves(inputs))
                self._trace(nesting.rebuild(inputs, fed))
        if self.network is None and self._own_steps:
            raise GraphError(
                f"The steps of '{self._model.name}' never call it, so it has no graph from inputs "
                "to outputs. Use save_weights, or an inner model; if it has a call, predict first."
            )
        if self.network is None:
            raise GraphError(
                f"The inputs of '{self._model.name}' are not known yet. Start it with kd.Input, "
                "or first call fit, evaluate or predict."
            )
        return self.network

    def _trace(self, inputs: Any) -> None:
        self.network, self._steps, self._shortcut = None, [], None
        self._model._terminals.forget()
        self.network = Network(inputs, self._model(inputs))
        self.graph = self.network.graph

    def network_for(self, x: Any) -> Network:
        if self.is_declared:
            return self.built_network()
        arrays = arrays_of(x)
        wanted: list[Shape] = [(None, *np.shape(array)[1:]) for array in arrays]
        if self.network is not None:
            known = self.network.input_list
            if len(known) != len(arrays):
                return self.network
            wanted = [_loosened(a, b) for a, b in zip(known, wanted, strict=True)]
            if wanted == [tensor.shape for tensor in known] and all(map(takes_kind, known, arrays)):
                return self.network
        floats = dtypes.FLOAT32 if self._model.dtype is None else self._model.dtype
        with self.graph.as_default():
            fed = (placeholder_for(a, floats, "x", s) for a, s in zip(arrays, wanted, strict=True))
            self._trace(nesting.rebuild(x, fed, is_one_array))
        return self.built_network()

    def prepare(self, batch: Batch, training: bool) -> tuple[Step, dict[Tensor, Any]]:
        """The graph for this batch, with every variable that running it needs; and its feeds."""
        form, last = batch.form(), self._shortcut
        if last is not None and last.form == form and last.training == training:
            return last.step, last.feeds(batch)
        if self._objective is None or (training and self._model.optimizer is None):
            raise GraphError(NOT_COMPILED)
        find = self._own_step if self._model._has_own_step(training) else self._compiled_step
        feeds = (step := find(batch, training)).feeds(batch, training)
        assert feeds is not None
        if form is not None:
            self._shortcut = _Shortcut(form, training, step, step.route(feeds))
        return step, feeds

    def _own_step(self, batch: Batch, training: bool) -> Step:
        for step in self._own_steps:
            if step.feeds(batch, training) is not None:
                return step
        with self.graph.as_default(), self._compiled.restored():
            self._own_steps.append(OwnStep(self._model, batch, training, self._own_steps))
        if training:
            self._compiled.include(self._model.weights)
            self._optimizer = self._model.optimizer
        return self._own_steps[-1]

    def _compiled_step(self, batch: Batch, training: bool) -> Step:
        network = self.network_for(batch.x)
        if network.has_cache:
            raise UnsupportedError(
                f"'{self._model.name}' uses a key-value cache, to which each batch would be the "
                "next tokens of the one before. Fit and evaluate a model of the same layers "
                "without the cache."
            )
        for step in self._steps:
            if step.feeds(batch, training) is not None:
                break
        else:
            with self.graph.as_default(), self._compiled.restored():
                penalties = [*self._model._penalties(), *network.added_losses]
                step = CompiledStep(network, self.objective, penalties, batch)
            self._steps.append(step)
        if training and step.update is None:
            assert self._model.optimizer is not None
            self._compiled.include(self._model.weights)
            self._optimizer = self._model.optimizer
            with self._compiled.restored():
                weights = [w for w in self._model.trainable_weights if w.dtype.kind == "f"]
                step.build_update(self._model.optimizer, weights)
        return step

    def _ready(self, batch: Batch, training: bool, tally: Tally) -> tuple[Step, dict[Tensor, Any]]:
        step, feeds = self.prepare(batch, training)
        for name, metric in step.means.items():
            metric._logged = functools.partial(tally.totals_of, name)
        return step, feeds | self._metric_states.feeds(step, tally) if step.metrics else feeds

    def train(self, batch: Batch, tally: Tally) -> bool:
        """Whether L-BFGS has converged on this batch."""
        step, feeds = self._ready(batch, True, tally)
        if self._compiled.changed():
            with self._compiled.restored():
                return self._train(step, feeds, tally)
        return self._train(step, feeds, tally)

    def _train(self, step: Step, feeds: dict[Tensor, Any], tally: Tally) -> bool:
        converged = [descend(self.session, feeds) for descend in step.descents]
        tally.add(step, self.session.run(step.training_fetches, feeds)[2:])
        return bool(converged) and all(converged)

    def origin_of_nonfinite(self, batch: Batch) -> str:
        step, feeds = self.prepare(batch, training=True)
        assert step.update is not None
        with self._compiled.restored():
            return nonfinite.origin(self.graph, step.update, step.checked, feeds)

    def explain(self, batch: Batch, **options: Any) -> str:
        step, feeds = self.prepare(batch, training=True)
        state = {variable: variable.numpy() for variable in step.state}
        with self._compiled.restored():
            return self.session.explain(step.training_fetches, {**feeds, **state}, **options)

    def evaluate(self, batches: Batches) -> Tally:
        tally = Tally()
        for batch in batches:
            step, feeds = self._ready(batch, False, tally)
            tally.add(step, self.session.run(step.test_fetches, feeds)[-len(step.totals) :])
        if not tally.rows:
            raise DataError("There is nothing to evaluate: the data has no rows, or was used up.")
        return tally

    def predict(self, x: Any) -> Any:
        network = self.network_for(x)
        return self.session.run(network.outputs, input_feeds(network, x, training=False))


def _loosened(known: Tensor, given: Shape) -> Shape:
    """Sizes that vary between batches become open. The number of features must not vary."""
    if shapes.compatible(known.shape, given) or known.ndim != len(given):
        return known.sizes
    open_sizes = tuple(a if a == b else None for a, b in zip(known.sizes, given, strict=True))
    return open_sizes if known.dtype.kind != "f" else (*open_sizes[:-1], known.sizes[-1])
