"""``kelpdist export``: a trained model as one ONNX file, from raw numbers to answers."""

import argparse
import itertools
import json
import math
from collections.abc import Iterator

import numpy as np

from kelpdist import comm, console, onnx, ops
from kelpdist.cli import parsing
from kelpdist.cli.results import trained
from kelpdist.cli.results.trained import Trained
from kelpdist.errors import ArgumentError
from kelpdist.graph.tensor import Tensor
from kelpdist.intake import Preparation, type_inference
from kelpdist.intake.arrays.recipe import ArrayRecipe
from kelpdist.intake.options import CLASSIFICATION, RECONSTRUCTION
from kelpdist.intake.tables.features import FARTHEST
from kelpdist.intake.tables.recipe import TableRecipe
from kelpdist.intake.wording import quoted, some
from kelpdist.layers import Input
from kelpdist.nn.activations import softmax
from kelpdist.training.model import Model


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write a trained model for another runtime, with the numeric preparation of its data,\n"
        "and say what is left for the caller to do."
    )
    parser.set_defaults(command=export)
    add = parser.add_argument
    add("run", metavar="RUN", type=parsing.path, help=f"a run folder, or its {trained.MODEL}")
    add("--onnx", metavar="FILE", type=parsing.path, required=True, help="the file to write")


def export(options: argparse.Namespace) -> int:
    comm.world()
    path, read = options.onnx, [options.run, options.run / trained.MODEL]
    if path.exists() and not path.is_file():
        raise ArgumentError(f"--onnx must be a plain file, and {path} is not. Name another.")
    if path.exists() and any(each.exists() and path.samefile(each) for each in read):
        raise ArgumentError(f"--onnx would replace {path}, which this command reads. Name another.")
    run = trained.load(options.run, "numpy")
    inputs, x = _prepared(run.preparation)
    usage = "\n".join([*_about_inputs(run.preparation), *_about_outputs(run)])
    labels = {target.name: target.labels for target in run.preparation.targets if target.labels}
    metadata = {
        "usage": usage,
        "labels": json.dumps(labels),
        "preparation": run.preparation.to_json(),
    }
    onnx.export(Model(inputs, _answers(run, x), name=run.model.name), path, metadata=metadata)
    console.print(
        f"Wrote {path}. The first axis of every input and output counts the rows.\n{usage}"
    )
    return 0


def _prepared(preparation: Preparation) -> tuple[dict[str, Tensor], Tensor]:
    """The file's inputs, and what the recipe makes of them."""
    recipe = preparation.recipe
    if isinstance(recipe, TableRecipe):
        return _table(recipe)
    if isinstance(recipe, ArrayRecipe):
        values = Input(recipe.input_shape, "float32" if recipe.is_bytes else "float64")
        scaled = (values - np.array(recipe.means)) / np.array(recipe.scales)
        return {"inputs": values}, ops.cast(ops.where(ops.is_nan(scaled), 0, scaled), "float32")
    pixels = Input(recipe.input_shape, "uint8")
    return {"pixels": pixels}, ops.cast(pixels, "float32") / 255


def _table(recipe: TableRecipe) -> tuple[dict[str, Tensor], Tensor]:
    inputs, parts = {}, []
    if recipe.quantities:
        inputs["numbers"] = Input([len(recipe.quantities)], "float64")
        parts.append(ops.cast(_quantities(recipe, inputs["numbers"]), "float32"))
    if recipe.categories:
        inputs["categories"] = codes = Input([len(recipe.categories)], "int64")
        parts += (ops.one_hot(codes[:, at], c.width) for at, c in enumerate(recipe.categories))
    return inputs, ops.concat(parts, 1)


def _quantities(recipe: TableRecipe, numbers: Tensor) -> Tensor:
    """``Quantity.encode`` for all columns at once."""
    means, scales = np.array([(each.mean, each.scale) for each in recipe.quantities]).T
    missing, limit = ops.is_nan(numbers), FARTHEST
    parts = [ops.clip_by_value(ops.where(missing, 0, (numbers - means) / scales), -limit, limit)]
    order = []
    for at, quantity in enumerate(recipe.quantities):
        is_missing, extras = missing[:, at : at + 1], []
        if quantity.flags_missing:
            extras.append(ops.cast(is_missing, "float64"))
        for period in quantity.periods:
            angles = numbers[:, at : at + 1] % period * (2 * math.pi / period)
            extras += (ops.where(is_missing, 0, wave(angles)) for wave in (ops.sin, ops.cos))
        first = len(means) + len(parts) - 1
        order += [at, *range(first, first + len(extras))]
        parts += extras
    return ops.gather(ops.concat(parts, 1), order, axis=1) if parts[1:] else parts[0]


def _answers(run: Trained, x: Tensor) -> dict[str, Tensor]:
    """``Preparation.decode`` as a graph."""
    x = ops.merge_axes(x, 1) if run.takes_vectors else x
    if run.preparation.task == RECONSTRUCTION:
        wanted = {"reconstruction_error": run.reconstruction_error()}
        wanted |= {} if run.code is None else {"code": run.code}
        return Model(run.model.inputs, wanted)(x)
    y, targets = Model(run.model.inputs, run.model.outputs[0])(x), run.preparation.targets
    if run.preparation.task != CLASSIFICATION:
        means, scales = np.array([(target.mean, target.scale) for target in targets]).T
        return {"values": ops.cast(y, "float64") * scales + means}
    edges = itertools.accumulate((target.width for target in targets), initial=0)
    logits = [y[:, start:stop] for start, stop in itertools.pairwise(edges)]
    return {
        "classes": ops.stack([ops.argmax(each, 1) for each in logits], 1),
        "probabilities": ops.concat([softmax(each) for each in logits], 1),
    }


def _about_inputs(preparation: Preparation) -> Iterator[str]:
    recipe, shape = preparation.recipe, preparation.input_shape
    if isinstance(recipe, TableRecipe):
        if recipe.quantities:
            yield "Input 'numbers' (float64): these columns, unscaled, with NaN where missing."
        for at, quantity in enumerate(recipe.quantities):
            unit = f", in {quantity.style}" if quantity.style else ""
            is_date = quantity.kind == type_inference.DATE
            how = ", as days since 1970-01-01 UTC" if is_date else unit
            yield f"  {at}: {quoted(quantity.name)}{how}"
        if recipe.categories:
            yield (
                "Input 'categories' (int64): turn each value into its place in the list, from 0, "
                "or -1 if it is not there.\nThe whole lists are in the metadata 'preparation'."
            )
        for at, category in enumerate(recipe.categories):
            yield f"  {at}: {quoted(category.name)}: {some(category.values, 10)}"
    elif isinstance(recipe, ArrayRecipe):
        kind = "float32" if recipe.is_bytes else "float64"
        yield f"Input 'inputs' ({kind}): rows of the shape {shape}, unscaled, NaN where missing."
        if recipe.dropped_columns:
            yield f"  Leave out the columns {sorted(recipe.dropped_columns)}, counted from 0."
        if recipe.channels_first:
            yield "  Move the channels to the last axis."
    else:
        yield (
            f"Input 'pixels' (uint8): {'grey' if shape[2] == 1 else 'RGB'} pictures of the shape "
            f"{shape}. Decode each, turn it upright, and stretch it bilinearly to that size."
        )


def _about_outputs(run: Trained) -> Iterator[str]:
    targets = run.preparation.targets
    if run.preparation.task == RECONSTRUCTION:
        yield "Output 'reconstruction_error': the mean squared error, in prepared units."
        if run.code is not None:
            yield "Output 'code': what the encoder makes of the row."
    elif run.preparation.task == CLASSIFICATION:
        yield "Output 'classes' (int64): for each target, a place in the metadata 'labels'."
        for at, target in enumerate(targets):
            yield f"  {at}: {quoted(target.name)}: {some(target.labels, 10)}"
        yield "Output 'probabilities': one for each of these labels, in this order."
    else:
        yield "Output 'values' (float64): these targets, in their own units."
        yield from (f"  {at}: {quoted(target.name)}" for at, target in enumerate(targets))
