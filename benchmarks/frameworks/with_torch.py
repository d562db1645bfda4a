"""The workloads in PyTorch: eager, compiled, or as one rank of DistributedDataParallel."""

import atexit
import itertools
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from benchmarks.frameworks import Seat, Step, Trainer
from benchmarks.workloads import BETA_1, BETA_2, EPSILON, Array, Batch, Workload


class Tiny(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.a, self.b = map(_parameter, workload.weights())

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(torch.addmm(self.b, self.a, x), y)


class Autoencoder(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        encode, decode = _linear_layers(workload.weights())
        self.net = nn.Sequential(encode, nn.Softplus(), decode)

    def forward(self, x: Tensor) -> Tensor:
        return 0.5 * functional.mse_loss(self.net(x), x, reduction="sum")


class Mlp(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        first, second, last = _linear_layers(workload.weights())
        self.net = nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True), last)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.net(x), y)


class Cnn(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        weights, self.features = workload.weights(), nn.Sequential()
        for kernel, bias in (weights[:2], weights[2:4]):
            layer = nn.Conv2d(kernel.shape[2], kernel.shape[3], 5, padding=2)
            layer.weight, layer.bias = _parameter(kernel.transpose(3, 2, 0, 1)), _parameter(bias)
            self.features.extend([layer, nn.ReLU(inplace=True), nn.MaxPool2d(2)])
        self.features.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        hidden, last = _linear_layers(weights[4:])
        self.head = nn.Sequential(hidden, nn.ReLU(inplace=True), nn.Dropout(workload.dropout), last)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        # The channels are last in memory throughout, so neither permutation copies.
        features = self.features(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return functional.cross_entropy(self.head(features.flatten(1)), y)


class Lstm(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        table, *inner, kernel, bias = workload.weights()
        self.table, (self.dense,) = _parameter(table), _linear_layers([kernel, bias])
        self.lstm = nn.LSTM(table.shape[1], table.shape[1], num_layers=2, batch_first=True)
        for layer, arrays in enumerate([inner[:3], inner[3:]]):
            for name, array in zip(("weight_ih", "weight_hh", "bias_ih"), arrays, strict=True):
                setattr(self.lstm, f"{name}_l{layer}", _parameter(array.T))
            # The others have one bias. Training a second one would double its steps.
            getattr(self.lstm, f"bias_hh_l{layer}").requires_grad_(False).zero_()

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        hidden, _ = self.lstm(functional.embedding(x, self.table))
        return functional.cross_entropy(self.dense(hidden.flatten(0, 1)), y.flatten())


class Embedding(nn.Module):
    def __init__(self, workload: Workload) -> None:
        super().__init__()
        table, *dense = workload.weights()
        self.bag = nn.EmbeddingBag(
            len(table), table.shape[1], sparse=True, _weight=_parameter(table)
        )
        (self.dense,) = _linear_layers(dense)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(self.dense(self.bag(x)), y)


# A model's forward pass goes from the batch to the loss.
MODELS: dict[str, Callable[[Workload], nn.Module]] = {
    "tiny": Tiny,
    "autoencoder": Autoencoder,
    "mlp": Mlp,
    "cnn": Cnn,
    "lstm": Lstm,
    "embedding": Embedding,
}


def _parameter(array: Array) -> nn.Parameter:
    return nn.Parameter(torch.tensor(array).contiguous())


def _linear_layers(weights: list[Array]) -> list[nn.Linear]:
    layers = []
    for kernel, bias in zip(weights[::2], weights[1::2], strict=True):
        layer = nn.Linear(kernel.shape[0], kernel.shape[1])
        layer.weight, layer.bias = _parameter(kernel.T), _parameter(bias)
        layers.append(layer)
    return layers


def build(workload: Workload, seat: Seat) -> Trainer:
    torch.set_flush_denormal(True)  # First, so that the threads inherit it.
    torch.set_num_threads(seat.threads)
    model = MODELS[workload.name](workload)
    gpu = torch.accelerator.current_accelerator() if seat.variant == "gpu" else None
    if gpu is not None:
        torch.backends.cudnn.allow_tf32 = False  # The race is in float32.
        model.to(gpu)
    optimizer = _optimizer(model, workload)
    if seat.variant == "ddp":
        step = _distributed_step(model, optimizer, workload, seat)
    elif gpu is not None:
        step = _local_step(lambda *batch: model(*(x.to(gpu) for x in batch)), optimizer)
    else:
        step = _local_step(torch.compile(model) if seat.variant == "compile" else model, optimizer)
    numbers = itertools.count(1)

    def step_with_keras_epsilon(batch: Batch) -> float:
        # PyTorch adds epsilon after the correction. This value makes the two formulas one.
        optimizer.param_groups[0]["eps"] = EPSILON / math.sqrt(1 - BETA_2 ** next(numbers))
        model.train(not workload.dropout)
        loss = step(batch)
        model.train()
        return loss

    checked_step = step_with_keras_epsilon if workload.optimizer == "adam" else None
    return Trainer(step, {"torch": str(torch.__version__)}, checked_step)


def _optimizer(model: nn.Module, workload: Workload) -> torch.optim.Optimizer:
    rate = workload.learning_rate
    if workload.optimizer == "adam":
        return torch.optim.Adam(model.parameters(), rate, (BETA_1, BETA_2), EPSILON, fused=True)
    return torch.optim.SGD(model.parameters(), rate)


def _local_step(model: Callable[..., Tensor], optimizer: torch.optim.Optimizer) -> Step:
    def step(batch: Batch) -> float:
        optimizer.zero_grad()
        loss = model(*map(torch.from_numpy, batch))
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return loss.item()

    return step


def _distributed_step(
    model: nn.Module, optimizer: torch.optim.Optimizer, workload: Workload, seat: Seat
) -> Step:
    """It returns this rank's part of the loss, which spares DDP a second allreduce."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ["GLOO_SOCKET_IFNAME"] = seat.interface or loopback
    store = Path(seat.folder, "store").as_uri()
    distributed.init_process_group("gloo", store, rank=seat.rank, world_size=seat.ranks)
    atexit.register(distributed.destroy_process_group)
    replica = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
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
