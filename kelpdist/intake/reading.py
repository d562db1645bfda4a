"""From a path to examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kelpdist.data.datasets import fingerprint
from kelpdist.intake.examples import Examples
from kelpdist.intake.options import CLASSIFICATION, RECONSTRUCTION, REGRESSION
from kelpdist.intake.preparation import Preparation
from kelpdist.intake.targets import Target


class TrainingData(NamedTuple):
    train: Examples
    validation: Examples | None
    preparation: Preparation
    report: list[str]
    fingerprint: str


def _table(path: str | Path) -> Any:
    import pandas as pd

    return pd.read_csv(path, sep=None, engine="python")


def read_training(
    path: str | Path,
    *,
    targets: Sequence[str] = (),
    ignore: Sequence[str] = (),
    task: str | None = None,
    validation: str | Path | None = None,
    split: float = 0.2,
    seed: int = 0,
    image_size: tuple[int, int] | None = None,
    augment: Sequence[str] = (),
) -> TrainingData:
    table = _table(path).dropna(subset=list(targets))
    held_out = None if validation is None else _table(validation)
    if held_out is None and split:
        held_out = table.sample(frac=split, random_state=seed)
        table = table.drop(held_out.index)
    numbers = table.select_dtypes("number")
    guess = REGRESSION if set(targets) <= set(numbers) else CLASSIFICATION
    task = task or (guess if targets else RECONSTRUCTION)
    fitted = tuple(
        Target(name, (), float(table[name].mean()), float(table[name].std()))
        if task == REGRESSION
        else Target(name, tuple(sorted(set(table[name].astype(str)))))
        for name in targets
    )
    columns = {
        name: [float(numbers[name].mean()), float(numbers[name].std()) or 1.0]
        for name in numbers
        if name not in (*targets, *ignore)
    }
    preparation = Preparation(task, "table", (len(columns),), fitted, columns)
    train = _examples(table, preparation)
    rest = None if held_out is None else _examples(held_out, preparation)
    report = [f"  {name}: number" for name in columns]
    return TrainingData(train, rest, preparation, report, fingerprint([train._x]))


def read_examples(path: str | Path, preparation: Preparation) -> Examples:
    return _examples(_table(path), preparation)


def _examples(table: Any, preparation: Preparation) -> Examples:
    scaled = [(table[name] - mean) / scale for name, (mean, scale) in preparation.columns.items()]
    x, y = np.nan_to_num(np.stack(scaled, 1)).astype(np.float32), None
    if preparation.targets and all(target.name in table for target in preparation.targets):
        columns = [
            [t.labels.index(v) if v in t.labels else -1 for v in table[t.name].astype(str)]
            if t.labels
            else ((table[t.name] - t.mean) / t.scale).to_numpy(np.float32)
            for t in preparation.targets
        ]
        y = np.stack(columns, 1)
        y = y[:, 0] if preparation.task == CLASSIFICATION and len(columns) == 1 else y
    return Examples(x, y, preparation.task == RECONSTRUCTION)
