"""``kelpdist predict``: a trained model's answer for every row."""

import argparse
from collections.abc import Iterator

from kelpdist.cli.job.data_sets import Examples
from kelpdist.cli.results import array_output, csv_output, using
from kelpdist.cli.results.trained import Trained
from kelpdist.intake.arrays.field import Field
from kelpdist.intake.arrays.recipe import ArrayRecipe
from kelpdist.intake.options import RECONSTRUCTION


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write CSV with a line for every row of the data, in its order. The columns are:\n\n"
        "  classifier   the likeliest label, then p(target=label) for each label\n"
        "  regressor    each target, in its own units\n"
        "  autoencoder  reconstruction_error, the mean squared error of the prepared values\n\n"
        "For pictures, a column named file comes first. Targets in the data are ignored.\n\n"
        "A model whose target is a whole field writes one array instead, in the target's units.\n"
        "It needs --out, with a name that ends in .npy, .h5, .nc or .zarr."
    )
    parser.set_defaults(command=predict)
    using.declare(parser)


def predict(options: argparse.Namespace) -> int:
    run = using.open_run(options)
    examples = using.read_examples(options, run)
    if (field := run.preparation.field) is not None:
        _write_fields(run, examples, field, options)
    else:
        csv_output.write(using.with_names(_answers(run, examples), examples), options.out)
    return 0


def _write_fields(
    run: Trained, examples: Examples, field: Field, options: argparse.Namespace
) -> None:
    recipe, shape = run.preparation.recipe, (len(examples), *field.shape)
    assert isinstance(recipe, ArrayRecipe)
    batches = map(field.restore, run.batches_of(run.model.outputs[0], examples))
    output = array_output.Output(field.name, shape, options.data, recipe.name)
    array_output.write(batches, output, options.out)


def _answers(run: Trained, examples: Examples) -> Iterator[csv_output.Block]:
    if run.preparation.task == RECONSTRUCTION:
        for errors in run.batches_of(run.reconstruction_error(), examples):
            yield [("reconstruction_error", errors)]
    else:
        for outputs in run.batches_of(run.model.outputs[0], examples):
            yield list(run.preparation.decode(outputs).items())
