"""Puts a job together. Nothing is written or printed here."""

import argparse
import math
from collections import Counter
from typing import NamedTuple

from kelpdist import comm, optimizers, zoo
from kelpdist.cli.job import data_sets, defaults, objective, own_model
from kelpdist.cli.job.data_sets import Data
from kelpdist.cli.parsing import UsageError
from kelpdist.cli.results.trained import Trained, output_of_layer
from kelpdist.comm.cores import thread_count
from kelpdist.comm.watchdog import set_timeout
from kelpdist.data import DataLoader
from kelpdist.graph.graph import set_seed
from kelpdist.intake import Preparation
from kelpdist.intake.options import CLASSIFICATION, RECONSTRUCTION
from kelpdist.nn.losses import Loss
from kelpdist.runtime.distributed import rendezvous
from kelpdist.training.model import Model
from kelpdist.zoo.blueprint import Blueprint


class Job(NamedTuple):
    # With every default filled in.
    options: argparse.Namespace
    data: Data
    trained: Trained

    @property
    def model(self) -> Model:
        return self.trained.model

    @property
    def model_name(self) -> str:
        source = self.options.model
        return source if isinstance(source, str) else source.file.stem

    def training_batches(self) -> DataLoader:
        return self.data.train.loader(self.options.batch_size, True, self.trained.takes_vectors)

    def settings(self) -> dict[str, object]:
        """What decides the result, and so must not change when a run is resumed."""
        options, is_built_in = self.options, isinstance(self.options.model, str)
        settings = {
            "--model": options.model if is_built_in else own_model.describe(self.model),
            "--data": self.data.identity,
            "--target": tuple(target.name for target in self.data.preparation.targets),
            "--val-data": "none" if options.val_data is None else "given",
        }
        names = "ignore numbers categories task val-split image-size augment hidden batch-size"
        names += " as-written split-by split-time patience keep optimizer lr seed transport"
        names += " precision"
        for name in names.split():
            settings[f"--{name}"] = getattr(options, name.replace("-", "_"))
        return {name: _in_words(value) for name, value in settings.items()}

    def hardware(self) -> str:
        device, threads = self.model._runner.session.device, thread_count()
        mine = f"device {device}, {threads} thread{'s' * (threads != 1)}"
        mine += ", in bfloat16" * (self.options.precision == "bfloat16")
        kinds = Counter(rendezvous.all_gather_object(comm.world(), "the start of training", mine))
        return "; ".join(
            f"{count} ranks, each on {kind}" if count > 1 else f"1 rank on {kind}"
            for kind, count in kinds.items()
        )


def _in_words(value: object) -> object:
    if value is None or isinstance(value, tuple):
        return ",".join(map(str, value or ())) or "none"
    return value


def assemble(options: argparse.Namespace) -> Job:
    """It fills in the ``options`` that were left to the data."""
    if options.timeout is not None:
        set_timeout(options.timeout)
    comm.world()  # A job that cannot start should say so before it fetches any data.
    set_seed(options.seed)
    if options.hidden and isinstance(options.model, own_model.Source):
        raise UsageError(f"--hidden sizes the built-in models, and not {options.model}.")
    data = data_sets.for_training(options, _task(options))
    defaults.fill_in(options, data)

    preparation, blueprint = data.preparation, zoo.MODELS.get(options.model)
    if blueprint is None:
        model = own_model.build(options.model, preparation)
    else:
        _check_fit(options.model, blueprint, preparation)
        shape = preparation.input_shape
        shape = shape if blueprint.takes_images else (math.prod(shape),)
        model = blueprint.build(shape, preparation.outputs, options.hidden)
    loss, metrics = objective.choose(preparation, blueprint)
    model.compile(
        _optimizer(options, loss),
        loss,
        metrics=metrics,
        device=options.device,
        transport=options.transport,
        precision=options.precision,
    )
    code = output_of_layer(model, own_model.CODE if blueprint is None else blueprint.code)
    return Job(options, data, Trained(model, preparation, code))


def _task(options: argparse.Namespace) -> str | None:
    """As far as the flags decide it."""
    task, blueprint = options.task, zoo.MODELS.get(options.model)
    if blueprint is not None and blueprint.reconstructs:
        if options.target or task not in (None, RECONSTRUCTION):
            raise UsageError(
                f"The model {options.model} rebuilds its inputs, and predicts no target. Leave "
                "out --model; or leave out --target and --task, and drop columns with --ignore."
            )
        return RECONSTRUCTION
    if task is None and isinstance(options.data, str):
        return RECONSTRUCTION if options.model is None else CLASSIFICATION
    return task


def _check_fit(name: str, blueprint: Blueprint, preparation: Preparation) -> None:
    if preparation.task == RECONSTRUCTION and not blueprint.reconstructs:
        raise UsageError(
            f"The model {name} needs something to predict. Name it with --target, or leave out "
            "--model to train an autoencoder."
        )
    if blueprint.takes_images and not preparation.is_pictures:
        raise UsageError(
            f"The model {name} takes pictures, but an example has the shape "
            f"{preparation.input_shape}. Use --model mlp."
        )
    if blueprint.needs_values_from_0_to_1 and not preparation.in_unit_range:
        raise UsageError(
            f"The model {name} rebuilds values from 0 to 1, such as pixels, and this data has "
            "others. Use --model autoencoder."
        )


def _optimizer(options: argparse.Namespace, loss: Loss) -> optimizers.Optimizer:
    optimizer = optimizers.get(options.optimizer)
    if options.lr is not None:
        optimizer.learning_rate = options.lr
    elif loss.reduction == "sum" and isinstance(optimizer, (optimizers.SGD, optimizers.Momentum)):
        # Their steps grow with the gradient, and that of a sum grows with the batch.
        optimizer.learning_rate /= options.batch_size
    if loss.reduction == "sum" and isinstance(optimizer, optimizers.AdaBound):
        optimizer.final_learning_rate /= options.batch_size  # It ends as plain descent.
    options.lr = optimizer.learning_rate
    return optimizer
