"""Scientists' models, for the race's machinery. Each file has these three functions:

workload(scale, batch_size)   the weights' shapes, the batches and the optimizer
in_kelpdist(workload)         the placeholders and the loss
in_pytorch(workload)          a module from a batch to its loss

They import their framework themselves, so that no contender loads the other's.
"""

import importlib

from benchmarks.frameworks import Seat, Trainer
from benchmarks.workloads import Workload

MODELS = ("fno", "unet3d")


def build(workload: Workload, seat: Seat) -> Trainer:
    model = importlib.import_module(f"{__name__}.{workload.name}")
    if seat.variant == "torch":
        from benchmarks.frameworks import with_torch

        return with_torch.trainer_of(model.in_pytorch, workload, seat)
    from benchmarks.frameworks import with_kelpdist

    with_kelpdist.check_ranks(seat)
    return with_kelpdist.trainer_of(model.in_kelpdist(workload), workload)
