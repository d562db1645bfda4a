"""Scientists' models, for the race's machinery. Each file has these three functions:

workload(scale, batch_size)   the weights' shapes, the batches and the optimizer
in_kelpdist(workload)         the placeholders and the loss
in_pytorch(workload)          a module from a batch to its loss

If a batch has to be put together within the time, it also has ``joined_for_kelpdist`` and
``joined_for_pytorch``. They all import their framework themselves, so that no contender loads the
other's.
"""

import importlib
from collections.abc import Callable
from dataclasses import replace

from benchmarks.frameworks import Seat, Step, Trainer
from benchmarks.workloads import Batch, Workload

MODELS = ("fno", "unet3d", "potential")


def build(workload: Workload, seat: Seat) -> Trainer:
    model = importlib.import_module(f"{__name__}.{workload.name}")
    if seat.variant == "torch":
        from benchmarks.frameworks import with_torch

        trainer = with_torch.trainer_of(model.in_pytorch, workload, seat)
        return _joining(trainer, getattr(model, "joined_for_pytorch", None))
    from benchmarks.frameworks import with_kelpdist

    with_kelpdist.check_ranks(seat)
    trainer = with_kelpdist.trainer_of(model.in_kelpdist(workload), workload)
    return _joining(trainer, getattr(model, "joined_for_kelpdist", None))


def _joining(trainer: Trainer, join: Callable[..., Batch] | None) -> Trainer:
    if join is None:
        return trainer

    def on_joined(step: Step) -> Step:
        return lambda batch: step(join(*batch))

    checked_step = on_joined(trainer.checked_step or trainer.step)
    return replace(trainer, step=on_joined(trainer.step), checked_step=checked_step)
