"""A model together with the preparation of its data: all that it takes to use it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kelpdist import ops
from kelpdist.cli.job.data_sets import Examples
from kelpdist.errors import CheckpointError
from kelpdist.graph.dtypes import Array
from kelpdist.graph.tensor import Tensor
from kelpdist.graph.traversal import topological
from kelpdist.intake import Preparation
from kelpdist.training import saving
from kelpdist.training.model import Model
from kelpdist.training.steps import input_feeds

MODEL, CHECKPOINTS = "model.safetensors", "checkpoints"
_MOST_ROWS, _USUAL_VALUES, _MOST_VALUES = 500, 2**19, 2**21
_ROWS_TO_SHARE = 32


class Trained(NamedTuple):
    model: Model
    preparation: Preparation
    code: Tensor | None

    @property
    def takes_vectors(self) -> bool:
        return self.model.inputs[0].ndim == 2

    @property
    def batch_size(self) -> int:
        """For running without training. Large pictures come fewer at a time."""
        values = max(math.prod(self.preparation.input_shape), self.preparation.outputs)
        rows = max(_USUAL_VALUES // values, _ROWS_TO_SHARE)
        return max(1, min(rows, _MOST_ROWS, _MOST_VALUES // values))

    def save(self, path: Path) -> None:
        extras = {"preparation": self.preparation.to_json(), "code": self.code}
        saving.save_model(path, self.model, self.model._runner.built_network(), extras)

    def batches_of(self, value: Tensor, examples: Examples) -> Iterator[Array]:
        """The value for every example, in order, a batch at a time."""
        runner = self.model._runner
        for x, *_ in examples.loader(self.batch_size, flat=self.takes_vectors):
            feeds = input_feeds(runner.built_network(), x, training=False)
            yield runner.session.run(value, feeds)

    def all_of(self, value: Tensor, examples: Examples) -> Array:
        return np.concatenate(list(self.batches_of(value, examples)))

    def reconstruction_error(self) -> Tensor:
        """Each row's mean squared error, in prepared units."""
        (x,), (y,) = self.model.inputs, self.model.outputs
        return ops.reduce_mean(ops.square(y - x), list(range(1, x.ndim)))


def load(run: Path, device: str) -> Trained:
    """From a run folder, or from its model file wherever that was copied to."""
    path = run / MODEL if run.is_dir() else run
    if not path.exists() and (run / CHECKPOINTS).is_dir():
        raise CheckpointError(
            f"The training in {run} has not ended, so there is no model yet. Run its command "
            "again to finish it."
        )
    model, extras = saving.load_with_extras(path)
    if "preparation" not in extras:
        raise CheckpointError(
            f"{path} does not say how its data is prepared, as a model from `kelpdist train` "
            "does. Use it from Python, with kd.load_model."
        )
    model.compile(device=device)
    return Trained(model, Preparation.from_json(extras["preparation"]), extras["code"])


def output_of_layer(model: Model, layer: str) -> Tensor | None:
    """The last tensor in that layer's name scope, however deeply the layer is nested."""
    nodes = topological(model.outputs, set(model.inputs))
    return next((x for x in reversed(nodes) if layer in x.name.split("/")[:-1]), None)
