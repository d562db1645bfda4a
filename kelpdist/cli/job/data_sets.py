"""The data of a job: a built-in set or the user's own, in one form."""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kelpdist import checks, data, intake
from kelpdist.cli import parsing
from kelpdist.data import cifar, mnist
from kelpdist.data.datasets import fingerprint, spread_over
from kelpdist.data.pixels import PixelLoader, Split, scaled
from kelpdist.errors import DataError
from kelpdist.graph.dtypes import Array
from kelpdist.intake.options import RECONSTRUCTION, REGRESSION

SAMPLE, SPLIT = "mnist-sample", 0.2
NAMES: dict[str, Callable[[Path | None], tuple[Split, Split]]] = {
    SAMPLE: lambda folder: mnist.read_sample_bytes(),
    "mnist": lambda folder: mnist.read_bytes(mnist.MNIST, folder),
    "fashion-mnist": lambda folder: mnist.read_bytes(mnist.FASHION_MNIST, folder),
    "cifar10": lambda folder: cifar.read_bytes(cifar.CIFAR10, folder),
    "cifar100": lambda folder: cifar.read_bytes(cifar.CIFAR100, folder),
}
_FOR_OWN_DATA = (
    "target",
    "ignore",
    "numbers",
    "categories",
    "as_written",
    "split_by",
    "split_time",
    "val_data",
    "val_split",
    "image_size",
    "augment",
)


@dataclass(frozen=True)
class BuiltInExamples:
    """A split of a built-in set, with the methods of ``intake.Examples``."""

    pictures: Array  # Of bytes.
    labels: Array
    reconstructs: bool
    names: None = None
    notices: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.pictures)

    @property
    def targets(self) -> Array | None:
        return None if self.reconstructs else self.labels

    def _shaped(self, flat: bool) -> Array:
        return self.pictures.reshape(len(self), -1) if flat else self.pictures

    def inputs(self, positions: Sequence[int] | Array, flat: bool = False) -> Array:
        return scaled(self._shaped(flat)[np.asarray(positions)])

    def loader(self, batch_size: int, shuffle: bool = False, flat: bool = False) -> data.DataLoader:
        return PixelLoader(self._shaped(flat), self.targets, batch_size, shuffle)

    def labelled(self) -> "BuiltInExamples":
        return self


Examples: TypeAlias = intake.Examples | BuiltInExamples


class Data(NamedTuple):
    train: Examples
    validation: Examples | None
    preparation: intake.Preparation
    report: list[str]
    # Changes with the data, and not with where it lies.
    identity: str


def name_or_path(text: str) -> str | Path:
    return text if text in NAMES else parsing.path(text)


def for_training(options: argparse.Namespace, task: str | None) -> Data:
    _check_source(options.data, options.data_dir)
    if isinstance(options.data, Path):
        return _own(options, task)
    for name in _FOR_OWN_DATA:
        if getattr(options, name) not in (None, ()):
            raise parsing.UsageError(
                f"--{name.replace('_', '-')} is for your own data, and {options.data} is built "
                "in. Add --data with a file or a folder."
            )
    if task == REGRESSION:
        raise parsing.UsageError(f"{options.data} has classes, and no numbers to regress on.")
    reconstructs = task == RECONSTRUCTION
    (x, labels), test = NAMES[options.data](options.data_dir)
    some = spread_over(len(x), 256)
    digest = fingerprint([scaled(x[some]), labels[some]])
    return Data(
        BuiltInExamples(x, labels, reconstructs),
        BuiltInExamples(*test, reconstructs),
        intake.Preparation.of_pictures(x.shape[1:], 0 if reconstructs else int(labels.max()) + 1),
        [],
        f"{options.data} ({len(x)} rows, {digest[:8]})",
    )


def _own(options: argparse.Namespace, task: str | None) -> Data:
    if options.val_data is not None and options.val_split is not None:
        raise parsing.UsageError("--val-data takes the place of a split. Leave out --val-split.")
    if options.val_data is None and options.val_split is None:
        options.val_split = SPLIT
    size: Any = options.image_size and tuple(map(int, options.image_size.split("x")))
    read = intake.read_training(
        options.data,
        targets=options.target,
        ignore=options.ignore,
        numbers=options.numbers,
        categories=options.categories,
        as_written=options.as_written,
        task=task,
        validation=options.val_data,
        split=options.val_split or 0.0,
        split_by=options.split_by,
        split_time=options.split_time,
        seed=options.seed,
        image_size=size,
        augment=options.augment,
    )
    identity = f"{len(read.train)} training rows ({read.fingerprint[:8]})"
    return Data(read.train, read.validation, read.preparation, read.report, identity)


def for_using(
    source: str | Path, folder: Path | None, preparation: intake.Preparation, targets: bool
) -> Examples:
    """Of a built-in set, the test split."""
    _check_source(source, folder)
    if isinstance(source, Path):
        return intake.read_examples(source, preparation, targets=targets)
    _, (x, labels) = NAMES[source](folder)
    reconstructs = preparation.task == RECONSTRUCTION
    expected = intake.Preparation.of_pictures(
        x.shape[1:], 0 if reconstructs else int(labels.max()) + 1
    )
    if preparation.to_json() != expected.to_json():
        raise DataError(
            f"This model was not trained on data like {source}. Pass --data a file or a folder "
            "of the kind that it was trained on."
        )
    return BuiltInExamples(x, labels, reconstructs)


def _check_source(source: str | Path, folder: Path | None) -> None:
    if folder is not None and source == SAMPLE:
        raise parsing.UsageError(
            "--data-dir is for a full data set; the sample comes with kelpdist. Add --data mnist."
        )
    if not isinstance(source, Path):
        return
    if folder is not None:
        raise parsing.UsageError(
            "--data-dir is for built-in data sets. Put all the path in --data."
        )
    if (
        not source.exists()
        and not source.suffix
        and (hint := checks.suggestion(str(source), NAMES))
    ):
        raise DataError(f"There is no file, folder or data set {str(source)!r}.{hint}")
