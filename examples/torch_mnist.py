"""An ordinary PyTorch script for MNIST digits. The lines with `kd.` run it on any number of ranks.

python examples/torch_mnist.py
mpirun -n 4 python examples/torch_mnist.py --full
"""

import argparse

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import kelpdist as kd


def build(width):
    return nn.Sequential(
        nn.Conv2d(1, width, 3, padding=1, bias=False),
        nn.BatchNorm2d(width),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(width, 2 * width, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.3),
        nn.Linear(2 * width * 7 * 7, 10),
    )


def as_dataset(images, labels):
    return TensorDataset(torch.tensor(images).reshape(-1, 1, 28, 28), torch.tensor(labels).long())


def loss_fn(model, x, y):
    return F.cross_entropy(model(x), y)


def main():
    parser = argparse.ArgumentParser(description="Train a PyTorch CNN on MNIST digits.")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--width", type=int, default=16, help="filters of the first layer")
    parser.add_argument("--out", default="mnist.pt", help="where to save the weights")
    parser.add_argument(
        "--full", action="store_true", help="use all of MNIST, and download it if it is missing"
    )
    args = parser.parse_args()

    torch.manual_seed(0)  # So that all ranks shuffle alike.
    load = kd.data.load_mnist if args.full else kd.data.load_mnist_sample
    train, test = (as_dataset(*part) for part in load())
    loader = DataLoader(train, batch_size=64, shuffle=True)  # 64 rows over all ranks

    model = build(args.width)
    optimizer = torch.optim.AdamW(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, args.epochs * len(loader))
    step = kd.torch.train_step(model, optimizer, loss_fn, clip_norm=1.0)
    predict = kd.torch.forward(model)

    for epoch in range(1, args.epochs + 1):
        model.train()
        for x, y in loader:
            loss = step(x, y)
            scheduler.step()
        model.eval()
        right = sum((predict(x).argmax(1) == y).sum() for x, y in DataLoader(test, 250))
        kd.print(f"epoch {epoch}: last loss {loss:.3f}, test accuracy {right / len(test):.3f}")

    if kd.rank() == 0:
        torch.save(model.state_dict(), args.out)


if __name__ == "__main__":
    main()
