"""The defaults that follow the data, so that 300 rows and a million both train well."""

import argparse
import math

from kelpdist import zoo
from kelpdist.cli.job.data_sets import Data
from kelpdist.cli.parsing import UsageError
from kelpdist.intake.options import RECONSTRUCTION
from kelpdist.zoo.blueprint import Widths

# Small data needs many epochs to make enough steps, and many to be sure that it has levelled off.
_STEPS, _PATIENT_STEPS = 10_000, 1_000
_SMALLEST_FOR_CNN = 8


def fill_in(options: argparse.Namespace, data: Data) -> None:
    options.task = data.preparation.task
    options.model = options.model or _model(data)
    is_built_in = isinstance(options.data, str)
    if options.model in zoo.MODELS and not options.hidden:
        usual = zoo.MODELS[options.model].hidden
        options.hidden = usual if is_built_in else _hidden(options.model, data) or usual
    if data.validation is None and (options.patience or options.keep == "best"):
        raise UsageError("--patience and --keep best need validation. Raise --val-split above 0.")

    chosen: dict[str, object] = {"batch_size": 128, "epochs": 10, "patience": 0, "keep": "last"}
    if not is_built_in:
        rows = len(data.train)
        size = options.batch_size or _within(2 ** round(math.log2(rows / 256)), 32, 512)
        steps = math.ceil(rows / size)
        chosen |= {"batch_size": size, "epochs": _within(_STEPS / steps, 10, 200)}
        if data.validation is not None:
            chosen |= {"patience": _within(_PATIENT_STEPS / steps, 3, 30), "keep": "best"}
    for name, value in chosen.items():
        if getattr(options, name) is None:
            setattr(options, name, value)


def _model(data: Data) -> str:
    preparation = data.preparation
    if preparation.task == RECONSTRUCTION:
        return "autoencoder"
    is_large = preparation.is_pictures and min(preparation.input_shape[:2]) >= _SMALLEST_FOR_CNN
    return "cnn" if is_large else "mlp"


def _hidden(model: str, data: Data) -> Widths:
    """Nothing, where the model's usual widths serve."""
    values = math.prod(data.preparation.input_shape)
    if zoo.MODELS[model].reconstructs:
        # A code as wide as the row would copy it, and every row's error would be nothing.
        return _within(2 * values, 32, 256), _within(values // 3, 1, 32)
    return {"mlp": (128, 64), "cnn": (128,)}.get(model, ())


def _within(value: float, low: int, high: int) -> int:
    return min(max(math.ceil(value), low), high)
