"""The workloads' PyTorch models and optimizers, trained by ``kd.torch``."""

import os

import torch

import kelpdist as kd
from benchmarks.errors import RaceError
from benchmarks.frameworks import Seat, Trainer
from benchmarks.frameworks.torch_models import MODELS
from benchmarks.frameworks.with_torch import comparable, optimizer_of
from benchmarks.workloads import Batch, Workload


def build(workload: Workload, seat: Seat) -> Trainer:
    if kd.size() != seat.ranks:
        raise RaceError(f"Started {seat.ranks} ranks, but the job has {kd.size()}.")
    model = MODELS[workload.name](workload)
    optimizer = optimizer_of(model, workload)
    device = os.environ.get("KELPDIST_DEVICE") or "cpu"
    train = kd.torch.train_step(model, optimizer, lambda model, batch: model(*batch), device=device)

    def step(batch: Batch) -> float:
        return float(train(batch))

    versions = {"kelpdist": f"{kd.__version__} on {device}", "torch": str(torch.__version__)}
    return Trainer(step, versions, comparable(step, model, optimizer, workload))
