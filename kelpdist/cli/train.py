"""``kelpdist train``: a built-in model on a built-in data set, into a run folder."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from kelpdist import comm, console, data, optimizers, zoo
from kelpdist.cli import parsing, pictures, run_folder
from kelpdist.comm.cores import blas_threads
from kelpdist.comm.lateness import set_timeout
from kelpdist.data.datasets import fingerprint, spread_over
from kelpdist.data.mnist import Split
from kelpdist.graph.dtypes import Array
from kelpdist.graph.graph import set_seed
from kelpdist.nn.losses import Loss
from kelpdist.runtime import lockstep
from kelpdist.training.callbacks import Checkpoint, JSONLogger, TensorBoard
from kelpdist.training.loop import ON_NONFINITE
from kelpdist.training.model import Model
from kelpdist.training.progress import Progress
from kelpdist.training.stopping import PAUSED

DATA_SETS: dict[str, Callable[[Path | None], tuple[Split, Split]]] = {
    "mnist-sample": lambda folder: data.load_mnist_sample(flatten=False),
    "mnist": lambda folder: data.load_mnist(folder, flatten=False),
    "fashion-mnist": lambda folder: data.load_fashion_mnist(folder, flatten=False),
    "cifar10": data.load_cifar10,
    "cifar100": data.load_cifar100,
}
_VALIDATION_BATCH_SIZE = 500


def declare(parser: argparse.ArgumentParser) -> None:
    parser.description = "Train a model. Under `mpirun -n N` the result is the same, only sooner."
    models = (f"  {name:13}{each.description}" for name, each in zoo.MODELS.items())
    parser.epilog = "\n".join(["models:", *models])
    parser.set_defaults(command=train)

    def flag(
        name: str, value: str, kind: Callable[[str], object], default: object, text: str
    ) -> None:
        text += "" if default is None else " (default: %(default)s)"
        parser.add_argument(name, metavar=value, type=kind, default=default, help=text)

    flag("--model", "NAME", parsing.among("model", zoo.MODELS), "autoencoder", "see below")
    flag(
        "--data", "NAME", parsing.among("data set", DATA_SETS), "mnist-sample", ", ".join(DATA_SETS)
    )
    flag("--data-dir", "DIR", Path, None, "where the data set's files are, or are downloaded to")
    flag("--epochs", "N", parsing.whole_number(), 10, "passes over the training data")
    flag("--batch-size", "N", parsing.whole_number(), 128, "rows a step, over all ranks together")
    names = optimizers.BY_NAME
    flag("--optimizer", "NAME", parsing.among("optimizer", names), "adam", ", ".join(names))
    flag("--lr", "RATE", parsing.positive(), None, "learning rate (default: 0.001 for adam)")
    flag("--seed", "N", parsing.whole_number(0), 0, "for weights, shuffling and noise")
    flag("--device", "NAME", str, "auto", "auto, cpu or numpy")
    flag("--out", "DIR", Path, None, "the run folder, to start or resume (default: new, in runs/)")
    saving = "also save every N steps, besides each epoch and each minute"
    flag("--checkpoint-every", "N", parsing.whole_number(), None, saving)
    limit = f"save and exit with status {PAUSED} after this long, such as 90s, 45m or 11:30:00"
    flag("--time-limit", "TIME", parsing.duration(), None, limit)
    waiting = "end the job if a rank keeps the others waiting this long; 0 for never (default: 30m)"
    flag("--timeout", "TIME", parsing.duration(may_be_zero=True), None, waiting)
    choices = parsing.among("choice", ON_NONFINITE)
    flag("--on-nonfinite", "WHAT", choices, "stop", "stop at, or skip, a step with NaN or infinity")


def train(options: argparse.Namespace) -> int:
    began = time.monotonic()
    if options.timeout is not None:
        set_timeout(options.timeout)
    comm.world()  # A job that cannot start should say so before it fetches any data.
    set_seed(options.seed)
    blueprint = zoo.MODELS[options.model]
    if options.data_dir is not None and options.data == "mnist-sample":
        raise parsing.UsageError(
            "--data-dir is for a full data set; the sample comes with kelpdist. Add --data mnist."
        )
    (x, labels), (test_x, test_labels) = DATA_SETS[options.data](options.data_dir)
    picture_shape = x.shape[1:]
    if not blueprint.takes_images:
        x, test_x = x.reshape(len(x), -1), test_x.reshape(len(test_x), -1)

    model, loss = blueprint.build(x.shape[1:], int(labels.max()) + 1), blueprint.loss()
    metrics = ["mse" if blueprint.reconstructs else "accuracy"]
    model.compile(_optimizer(options, loss), loss, metrics=metrics, device=options.device)
    hardware = _hardware(model)
    folder = run_folder.claim(options.out, options.model)
    console.print(
        f"{hardware}\n{options.model} ({model.count_params():,} weights) on {options.data} "
        f"({len(x):,} rows, {len(test_x):,} to validate), in batches of {options.batch_size}\n"
        f"run folder: {folder}"
    )

    shown = test_x[pictures.a_few_of_each(test_labels)] if blueprint.reconstructs else None
    checkpoint = Checkpoint(
        folder / run_folder.CHECKPOINTS,
        every=options.checkpoint_every,
        time_limit=options.time_limit
        and max(options.time_limit - (time.monotonic() - began), 1e-9),
        settings=_settings(options, model, x, labels),
    )
    callbacks = [
        checkpoint,
        JSONLogger(folder / "metrics.jsonl"),
        TensorBoard(folder, update_freq=20),
        Progress(file=sys.stdout),
        run_folder.Results(folder, shown, picture_shape),
    ]
    model.fit(
        x,
        x if blueprint.reconstructs else labels,
        options.batch_size,
        options.epochs,
        verbose=0,
        callbacks=callbacks,
        validation_data=(test_x, test_x if blueprint.reconstructs else test_labels),
        validation_batch_size=_VALIDATION_BATCH_SIZE,
        on_nonfinite=options.on_nonfinite,
    )
    console.print(f"done: {folder}")
    return 0


def _settings(options: argparse.Namespace, model: Model, *arrays: Array) -> dict[str, object]:
    """What decides the result, and so must not change when a run is resumed."""
    assert model.optimizer is not None
    samples = (array[spread_over(len(array), 256)] for array in arrays)
    return {
        "--model": options.model,
        "--data": f"{options.data} ({len(arrays[0])} rows, {fingerprint(samples)[:8]})",
        "--batch-size": options.batch_size,
        "--optimizer": options.optimizer,
        "--lr": model.optimizer.learning_rate,
        "--seed": options.seed,
    }


def _optimizer(options: argparse.Namespace, loss: Loss) -> optimizers.Optimizer:
    optimizer = optimizers.get(options.optimizer)
    if options.lr is not None:
        optimizer.learning_rate = options.lr
    elif loss.reduction == "sum" and isinstance(optimizer, (optimizers.SGD, optimizers.Momentum)):
        # Their steps grow with the gradient, and that of a sum grows with the batch.
        optimizer.learning_rate /= options.batch_size
    if loss.reduction == "sum" and isinstance(optimizer, optimizers.AdaBound):
        optimizer.final_learning_rate /= options.batch_size  # It ends as plain descent.
    return optimizer


def _hardware(model: Model) -> str:
    device, threads = model._runner.session.device, blas_threads()
    mine = f"device {device}, {threads} thread{'s' * (threads != 1)}"
    kinds = Counter(lockstep.share(comm.world(), "the start of training", mine))
    return "; ".join(
        f"{count} ranks, each on {kind}" if count > 1 else f"1 rank on {kind}"
        for kind, count in kinds.items()
    )
