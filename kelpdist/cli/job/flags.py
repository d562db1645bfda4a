"""The flags of a training job. Each is also a key of a config file."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from kelpdist import optimizers, zoo
from kelpdist.backends.precision import PRECISIONS
from kelpdist.cli import parsing
from kelpdist.cli.job import data_sets, own_model
from kelpdist.intake import AUGMENTATIONS, TASKS
from kelpdist.runtime.session import TRANSPORTS
from kelpdist.training.loop import ON_NONFINITE
from kelpdist.training.stopping import PAUSED

# L-BFGS is for whole data sets, and the command trains on small batches.
_OPTIMIZERS = [name for name in optimizers.BY_NAME if name != "lbfgs"]


class Flag(NamedTuple):
    name: str
    metavar: str
    parse: Callable[[str], Any]
    help: str
    default: Any = None
    # Whether it takes several values, each of which goes through ``parse``.
    is_list: bool = False

    @property
    def attribute(self) -> str:
        return self.name.replace("-", "_")


def _model(text: str) -> str | own_model.Source:
    return own_model.Source.parse(text) or parsing.among("model", zoo.MODELS)(text)


_COUNT, _COUNT_FROM_0 = parsing.whole_number(), parsing.whole_number(0)

# fmt: off
_GROUPS = {
    "data": [
        Flag("data", "PATH", data_sets.name_or_path,
             "a table, arrays, a folder of pictures, or a built-in data set: "
             f"{', '.join(data_sets.NAMES)}. Write ./mnist for a folder of such a name",
             data_sets.SAMPLE),
        Flag("target", "COLUMNS", str,
             "what to predict, as in a,b. Put a name that holds a comma in double quotes: "
             """'"a, b",c'""", (), True),
        Flag("ignore", "COLUMNS", str, "columns to leave out", (), True),
        Flag("numbers", "COLUMNS", str,
             "a table's columns to read as numbers, even if they look like ids or text", (), True),
        Flag("categories", "COLUMNS", str, "columns to read as categories, likewise", (), True),
        Flag("as-written", "COLUMNS", str,
             "columns or targets in which each spelling is a label of its own, even NA", (), True),
        Flag("task", "NAME", parsing.among("task", TASKS),
             f"{', '.join(TASKS)} (default: as the target suggests)"),
        Flag("val-data", "PATH", parsing.path, "data to validate on, in place of a split"),
        Flag("val-split", "SHARE", parsing.fraction(),
             "the share of rows to validate on, drawn by the seed; 0 for none "
             f"(default: {data_sets.SPLIT})"),
        Flag("split-by", "COLUMN", str,
             "validate on whole groups, such as patients: rows that share this column's value stay "
             "together"),
        Flag("split-time", "COLUMN", str, "validate on the rows that are latest by this column"),
        Flag("image-size", "HxW", parsing.picture_size,
             "stretch pictures to this height and width, such as 48x64 (default: the median "
             "training picture's, shrunk to about 64x64 pixels if it has more than 128x128)"),
        Flag("augment", "WAYS", parsing.among("augmentation", AUGMENTATIONS),
             "vary the training pictures: flip (left to right, half of the time), crop (a shift "
             "by up to an eighth each way), or flip,crop", (), True),
        Flag("data-dir", "DIR", parsing.path,
             "where a built-in data set's files are, or are downloaded to"),
    ],
    "model and training (what has no default here follows the data)": [
        Flag("model", "NAME", _model, "one of those below, or your own as file.py:function"),
        Flag("hidden", "WIDTHS", _COUNT,
             "a built-in model's widths. 256,32 gives mlp and cnn dense layers of 256 and 32 "
             "units before the output; an autoencoder 256 units on each side of a code of 32; "
             "and resnet two stages of three blocks, with 256 and 32 filters", (), True),
        Flag("epochs", "N", _COUNT, "passes over the training data, at most"),
        Flag("batch-size", "N", _COUNT, "rows a step, over all ranks together"),
        Flag("patience", "N", _COUNT_FROM_0,
             "stop after N epochs without a better validation loss; 0 for never"),
        Flag("keep", "WHICH", parsing.among("choice", ("best", "last")),
             "save the model of the best epoch, by validation loss, or of the last"),
        Flag("optimizer", "NAME", parsing.among("optimizer", _OPTIMIZERS),
             ", ".join(_OPTIMIZERS), "adam"),
        Flag("lr", "RATE", parsing.positive(),
             "learning rate (default: the optimizer's, 0.001 for adam). If the loss is a sum over "
             "the batch, the default of sgd, momentum and nesterov is divided by the batch size, "
             "as is the final rate of adabound and amsbound"),
        Flag("precision", "TYPE", parsing.among("precision", PRECISIONS),
             "float32, or bfloat16, to which products and convolutions then round their operands. "
             "That is faster on some processors; `kelpdist doctor` tells", "float32"),
        Flag("seed", "N", _COUNT_FROM_0, "for the split, weights, shuffling and noise", 0),
    ],
    "running": [
        Flag("device", "NAME", str, "auto, cpu, opencl, opencl:K or numpy", "auto"),
        Flag("transport", "HOW", parsing.among("transport", TRANSPORTS),
             "exact, or bfloat16, which halves the traffic on a slow network by rounding large "
             "gradients", "exact"),
        Flag("out", "DIR", parsing.path,
             "the run folder, to start or resume (default: new, in runs/)"),
        Flag("checkpoint-every", "N", _COUNT,
             "also save every N steps, besides each epoch and each minute"),
        Flag("time-limit", "TIME", parsing.duration(),
             f"save and exit with status {PAUSED} after this long, such as 90s, 45m or 11:30:00"),
        Flag("timeout", "TIME", parsing.duration(may_be_zero=True),
             "end the job if a rank keeps the others waiting this long; 0 for never "
             "(default: 30m)"),
        Flag("on-nonfinite", "WHAT", parsing.among("choice", ON_NONFINITE),
             "stop at, or skip, a step whose loss or gradient is NaN or infinite", "stop"),
    ],
}
# fmt: on
FLAGS = {flag.name: flag for group in _GROUPS.values() for flag in group}


def declare(parser: argparse.ArgumentParser) -> None:
    """A flag that is not given stays ``None``, so that a config file can fill it in."""
    models = (f"  {name:13}{each.description}" for name, each in zoo.MODELS.items())
    parser.epilog = "\n".join(["models:", *models])
    stored = "a TOML file of flags; the command line overrides it"
    parser.add_argument("--config", metavar="FILE", type=parsing.path, help=stored)
    for title, flags in _GROUPS.items():
        group = parser.add_argument_group(title)
        for flag in flags:
            default = "" if flag.default in (None, ()) else f" (default: {flag.default})"
            group.add_argument(
                f"--{flag.name}",
                metavar=flag.metavar,
                type=_each(flag.parse) if flag.is_list else flag.parse,
                action="extend" if flag.is_list else "store",
                help=flag.help + default,
            )


def _each(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [parse(item) for item in parsing.listed(text)]


def as_arguments(options: argparse.Namespace) -> list[str]:
    """The flags that give another process these options."""
    arguments = []
    for name, flag in FLAGS.items():
        if (value := getattr(options, flag.attribute)) is None:
            continue
        if flag.is_list:
            value = ",".join('"{}"'.format(str(item).replace('"', '""')) for item in value)
        elif isinstance(value, Path):
            value = os.path.join(".", value)  # Or a file could pass for a built-in data set.
        arguments.append(f"--{name}={value}")
    return arguments
