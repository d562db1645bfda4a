"""The flags of a training job. Each is also a key of a config file."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from kelpdist import optimizers, zoo
from kelpdist.cli import parsing
from kelpdist.cli.job import data_sets, own_model
from kelpdist.intake import AUGMENTATIONS, TASKS
from kelpdist.runtime.session import TRANSPORTS
from kelpdist.training.loop import ON_NONFINITE
from kelpdist.training.stopping import PAUSED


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
             f"a table, arrays, a folder of pictures, or {', '.join(data_sets.NAMES)}",
             data_sets.SAMPLE),
        Flag("target", "COLUMNS", str, "what to predict; commas stand between several", (), True),
        Flag("ignore", "COLUMNS", str, "columns to leave out", (), True),
        Flag("numbers", "COLUMNS", str, "columns to read as numbers, however they look", (), True),
        Flag("categories", "COLUMNS", str, "columns to read as categories, likewise", (), True),
        Flag("task", "NAME", parsing.among("task", TASKS),
             f"{', '.join(TASKS)} (default: as the target suggests)"),
        Flag("val-data", "PATH", parsing.path, "data to validate on, in place of a split"),
        Flag("val-split", "SHARE", parsing.fraction(),
             f"the share of rows to validate on (default: {data_sets.SPLIT})"),
        Flag("image-size", "HxW", parsing.picture_size, "the size that pictures are brought to"),
        Flag("augment", "WAYS", parsing.among("augmentation", AUGMENTATIONS),
             f"vary the training pictures: {', '.join(AUGMENTATIONS)}", (), True),
        Flag("data-dir", "DIR", parsing.path,
             "where a built-in data set's files are, or are downloaded to"),
    ],
    "model and training (what has no default here follows the data)": [
        Flag("model", "NAME", _model, "one of those below, or your own as file.py:function"),
        Flag("hidden", "WIDTHS", _COUNT, "a built-in model's layers, such as 256,128", (), True),
        Flag("epochs", "N", _COUNT, "passes over the training data, at most"),
        Flag("batch-size", "N", _COUNT, "rows a step, over all ranks together"),
        Flag("patience", "N", _COUNT_FROM_0,
             "stop after N epochs without a better validation loss; 0 for never"),
        Flag("keep", "WHICH", parsing.among("choice", ("best", "last")),
             "save the model of the best or of the last epoch"),
        Flag("optimizer", "NAME", parsing.among("optimizer", optimizers.BY_NAME),
             ", ".join(optimizers.BY_NAME), "adam"),
        Flag("lr", "RATE", parsing.positive(), "learning rate (default: 0.001 for adam)"),
        Flag("seed", "N", _COUNT_FROM_0, "for the split, weights, shuffling and noise", 0),
    ],
    "running": [
        Flag("device", "NAME", str, "auto, cpu, opencl, opencl:K or numpy", "auto"),
        Flag("transport", "HOW", parsing.among("transport", TRANSPORTS),
             "exact, or bfloat16 to halve the traffic and round large gradients", "exact"),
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
             "stop at, or skip, a step with NaN or infinity", "stop"),
    ],
}
# fmt: on
FLAGS = {flag.name: flag for group in _GROUPS.values() for flag in group}


def declare(parser: argparse.ArgumentParser) -> None:
    """A flag that is not given stays ``None``, so that a config file can fill it in."""
    models = (f"  {name:13}{each.description}" for name, each in zoo.MODELS.items())
    parser.epilog = "\n".join(["models:", *models])
    parser.add_argument(
        "--config", metavar="FILE", type=parsing.path, help="a TOML file of flags; those here win"
    )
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
