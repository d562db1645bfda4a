"""One rank of `kelpdist train`'s default job on MNIST, as a user of PyTorch would write it.

The model, initializer, optimizer, batch size, shuffling and validation are the same. It leaves out
the event file, the pictures and all checkpoints but the last, and needs no torchrun to start it.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

PIXELS, HIDDEN, BATCH_SIZE, VALIDATION_BATCH_SIZE = 784, 200, 128, 500
_IDX_HEADER_BYTES = 16


def read_images(path: Path) -> Tensor:
    """From an unpacked file, as torchvision keeps them."""
    pixels = np.fromfile(path, np.uint8, offset=_IDX_HEADER_BYTES).reshape(-1, PIXELS)
    return torch.from_numpy(np.divide(pixels, 255, dtype=np.float32))


def dense(inputs: int, units: int) -> nn.Linear:
    layer = nn.Linear(inputs, units)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def train(given: argparse.Namespace) -> None:
    rank, ranks = given.rank, given.ranks
    images, held_out = read_images(given.train), read_images(given.validation)
    torch.manual_seed(0)  # So all ranks shuffle alike.
    model = nn.Sequential(dense(PIXELS, HIDDEN), nn.Softplus(), dense(HIDDEN, PIXELS))
    replica = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.Adam(model.parameters(), 0.001, eps=1e-7, fused=True)
    # DDP averages the ranks' gradients, and the loss is half the sum over the whole batch.
    seed = torch.tensor(0.5 * ranks)

    for epoch in range(1, given.epochs + 1):
        errors = torch.zeros(2, dtype=torch.float64)
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            x = images.index_select(0, batch[rank::ranks])
            optimizer.zero_grad()
            error = functional.mse_loss(replica(x), x, reduction="sum")
            error.backward(seed)
            optimizer.step()
            errors[0] += error.detach()
        with torch.no_grad():
            for x in held_out.tensor_split(ranks)[rank].split(VALIDATION_BATCH_SIZE):
                errors[1] += functional.mse_loss(model(x), x, reduction="sum")
        distributed.all_reduce(errors)
        if rank == 0:
            mse, val_mse = errors[0].item() / images.numel(), errors[1].item() / held_out.numel()
            with (given.out / "metrics.jsonl").open("a") as log:
                print(json.dumps({"epoch": epoch, "mse": mse, "val_mse": val_mse}), file=log)
    if rank == 0:
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, given.out / "checkpoint.pt")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("rank", "ranks", "threads", "epochs"):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("train", "validation", "out"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    given = parser.parse_args()
    torch.set_flush_denormal(True)  # First, so that the threads inherit it.
    torch.set_num_threads(given.threads)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = (given.out / "store").absolute().as_uri()
    distributed.init_process_group("gloo", store, rank=given.rank, world_size=given.ranks)
    train(given)
    distributed.destroy_process_group()
    os._exit(0)  # A thread of Gloo's that outlives the interpreter would abort the process.


if __name__ == "__main__":
    main()
