"""Data sets, samplers and the loader. Each rank loads only the rows that it computes."""

from kelpdist.data.cifar import load_cifar10, load_cifar100
from kelpdist.data.datasets import ArrayDataset
from kelpdist.data.loader import DataLoader
from kelpdist.data.mnist import load_fashion_mnist, load_mnist, load_mnist_sample
from kelpdist.data.samplers import (
    DecayingBatchSampler,
    SequentialBatchSampler,
    ShuffledBatchSampler,
    WeightedBatchSampler,
)

__all__ = [
    "ArrayDataset",
    "DataLoader",
    "DecayingBatchSampler",
    "SequentialBatchSampler",
    "ShuffledBatchSampler",
    "WeightedBatchSampler",
    "load_cifar10",
    "load_cifar100",
    "load_fashion_mnist",
    "load_mnist",
    "load_mnist_sample",
]
