"""A step in PyTorch: eager, compiled, in bfloat16, or as one rank of DistributedDataParallel."""

import atexit
import itertools
import math
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import Tensor, distributed, nn

from benchmarks.frameworks import Seat, Step, Trainer
from benchmarks.frameworks.torch_batch_norm import global_statistics
from benchmarks.frameworks.torch_models import MODELS
from benchmarks.workloads import BETA_1, BETA_2, EPSILON, Batch, Workload


def build(workload: Workload, seat: Seat) -> Trainer:
    return trainer_of(MODELS[workload.name], workload, seat)


def trainer_of(make: Callable[[Workload], nn.Module], workload: Workload, seat: Seat) -> Trainer:
    torch.set_flush_denormal(True)  # First, so that the threads inherit it.
    torch.set_num_threads(seat.threads)
    model = make(workload)
    gpu = torch.accelerator.current_accelerator() if seat.variant == "gpu" else None
    if gpu is not None:
        torch.backends.cudnn.allow_tf32 = False  # The race is in float32.
        model.to(gpu)
    optimizer = optimizer_of(model, workload)
    if seat.variant == "ddp":
        step = _distributed_step(model, optimizer, workload, seat)
    elif gpu is not None:
        step = _local_step(lambda *batch: model(*(x.to(gpu) for x in batch)), optimizer)
    elif seat.variant == "bfloat16":
        step = _local_step(torch.autocast("cpu", torch.bfloat16)(model.forward), optimizer)
    else:
        forward = torch.compile(model) if seat.variant == "compile" else model
        step = _local_step(forward, optimizer, getattr(model, "backward_inputs", None))
    checked_step = comparable(step, model, optimizer, workload, is_ddp=seat.variant == "ddp")
    return Trainer(step, {"torch": str(torch.__version__)}, checked_step)


def comparable(
    step: Step,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    workload: Workload,
    is_ddp: bool = False,
) -> Step | None:
    """The step to take while losses are compared, if that is another."""
    numbers = itertools.count(1)

    def comparable_step(batch: Batch) -> float:
        # PyTorch adds epsilon after the correction. This value makes the two formulas one.
        optimizer.param_groups[0]["eps"] = EPSILON / math.sqrt(1 - BETA_2 ** next(numbers))
        model.train(not workload.dropout)
        with global_statistics(model) if is_ddp else nullcontext():
            loss = step(batch)
        model.train()
        return loss

    return comparable_step if workload.optimizer == "adam" else None


def optimizer_of(model: nn.Module, workload: Workload) -> torch.optim.Optimizer:
    rate = workload.learning_rate
    if workload.optimizer == "adam":
        return torch.optim.Adam(model.parameters(), rate, (BETA_1, BETA_2), EPSILON, fused=True)
    return torch.optim.SGD(model.parameters(), rate)


def _local_step(
    model: Callable[..., Tensor],
    optimizer: torch.optim.Optimizer,
    inputs: list[Tensor] | None = None,
) -> Step:
    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss = model(*map(torch.from_numpy, batch))
        loss.backward(inputs=inputs)  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss.item()

    return step


def _distributed_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, workload: Workload, seat: Seat
) -> Step:
    """It returns this rank's part of the loss, which spares DDP a second all-reduce."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ["GLOO_SOCKET_IFNAME"] = seat.interface or loopback
    store = Path(seat.folder, "store").as_uri()
    distributed.init_process_group("gloo", store, rank=seat.rank, world_size=seat.ranks)
    atexit.register(distributed.destroy_process_group)
    # Training never reads the moving averages, so a broadcast of them would only cost time.
    # The option's successor, `forward_sync_buffers`, is missing from older releases.
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
    replica = nn.parallel.DistributedDataParallel(
        model, broadcast_buffers=False, gradient_as_bucket_view=True
    )
    start, stop = (workload.batch_size * rank // seat.ranks for rank in (seat.rank, seat.rank + 1))
    part = 1.0 if workload.summed_loss else (stop - start) / workload.batch_size
    # DDP averages the ranks' gradients, where the parts of the loss are to be added up.
    seed = torch.tensor(part * seat.ranks)

    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss = replica(*(torch.from_numpy(array[start:stop]) for array in batch))
        loss.backward(seed)
        optimizer.step()
        return loss.item() * part

    return step
