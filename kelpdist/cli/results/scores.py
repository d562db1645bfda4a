"""How good a model's answers are, in the data's own terms."""

from typing import NamedTuple

import numpy as np

from kelpdist.cli.job.data_sets import Examples
from kelpdist.cli.results.trained import Trained
from kelpdist.data.datasets import spread_over
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake.arrays.field_examples import FieldExamples
from kelpdist.intake.options import RECONSTRUCTION, REGRESSION

_CELLS_SHOWN = 2000


class Classes(NamedTuple):
    target: str
    labels: tuple[str, ...]
    actual: Array
    predicted: Array
    losses: Array

    def figures(self) -> dict[str, float]:
        right = self.actual == self.predicted
        counts = np.bincount(self.actual)
        recalls = np.bincount(self.actual, right)[counts > 0] / counts[counts > 0]
        return {
            "accuracy": float(right.mean()),
            "balanced_accuracy": float(recalls.mean()),
            "cross_entropy": float(self.losses.mean(dtype=np.float64)),
        }


class Numbers(NamedTuple):
    target: str
    actual: Array
    predicted: Array
    # For a field, of whose cells the arrays hold only a few.
    of_all_cells: dict[str, float] | None = None

    def figures(self) -> dict[str, float]:
        if self.of_all_cells is not None:
            return self.of_all_cells
        errors = self.predicted.astype(np.float64) - self.actual
        squared, spread = float(np.mean(errors**2)), float(self.actual.var(dtype=np.float64))
        figures = {"rmse": squared**0.5, "mae": float(np.abs(errors).mean())}
        return figures | ({"r2": 1 - squared / spread} if spread else {})


class Reconstructions(NamedTuple):
    target: str
    errors: Array

    def figures(self) -> dict[str, float]:
        return {"mse": float(self.errors.mean(dtype=np.float64))}


Score = Classes | Numbers | Reconstructions


def measure(trained: Trained, examples: Examples) -> list[Score]:
    """One for each target. Every example must have them all."""
    preparation = trained.preparation
    if preparation.task == RECONSTRUCTION:
        return [Reconstructions("", trained.all_of(trained.reconstruction_error(), examples))]
    if isinstance(examples, FieldExamples):
        return [_of_field(trained, examples)]
    assert examples.targets is not None
    outputs = trained.all_of(trained.model.outputs[0], examples)
    if preparation.task == REGRESSION:
        actual, predicted = preparation.restore(examples.targets), preparation.restore(outputs)
        return [Numbers(name, actual[name], predicted[name]) for name in actual]
    ends = np.cumsum([target.width for target in preparation.targets])
    columns = np.reshape(examples.targets, (len(examples), -1)).T
    return [
        Classes(target.name, target.labels, y, logits.argmax(1), _cross_entropy(y, logits))
        for target, y, logits in zip(
            preparation.targets, columns, np.hsplit(outputs, ends[:-1]), strict=True
        )
    ]


def _of_field(trained: Trained, examples: FieldExamples) -> Numbers:
    """Over all known cells, a batch at a time."""
    (field,), start = trained.preparation.targets, 0
    totals, shown = np.zeros(5), []
    for outputs in trained.batches_of(trained.model.outputs[0], examples):
        actual = examples.fields(np.arange(start, start := start + len(outputs)))
        is_known = ~np.isnan(actual)
        actual, predicted = actual[is_known], field.restore(outputs)[is_known]
        errors, centred = predicted - actual, actual - field.mean
        totals += [len(errors), *(x.sum() for x in (errors**2, abs(errors), centred, centred**2))]
        cells = spread_over(len(actual), 1 + _CELLS_SHOWN * len(outputs) // len(examples))
        shown.append([actual[cells], predicted[cells]])
    if not totals[0]:
        raise DataError(f"{examples.path} has no known cell of {field.name!r} to compare with.")
    squared, absolute, mean, mean_square = (totals[1:] / totals[0]).tolist()
    figures, spread = {"rmse": squared**0.5, "mae": absolute}, mean_square - mean**2
    figures |= {"r2": 1 - squared / spread} if spread > 1e-12 * mean_square else {}
    actual, predicted = np.concatenate(shown, axis=1)
    return Numbers(field.name, actual, predicted, figures)


def _cross_entropy(labels: Array, logits: Array) -> Array:
    return np.logaddexp.reduce(logits, 1) - logits[np.arange(len(labels)), labels]
