"""Data sets, batch samplers and the loader. Each rank loads only the rows that it computes.

Batch sizes count the rows of all ranks together. The ``load_*`` functions return
``(train_images, train_labels), (test_images, test_labels)``, ready to feed: the images are float32
in [0, 1], and the labels are int64 of shape ``(N,)``.
"""

from kelpdist.data.buckets import BucketBatchSampler
from kelpdist.data.cifar import load_cifar10, load_cifar100
from kelpdist.data.datasets import ArrayDataset
from kelpdist.data.graph_example import GraphExample
from kelpdist.data.graphs import GraphPacker
from kelpdist.data.loader import DataLoader
from kelpdist.data.mnist import load_fashion_mnist, load_mnist, load_mnist_sample
from kelpdist.data.samplers import (
    DecayingBatchSampler,
    SequentialBatchSampler,
    ShuffledBatchSampler,
    WeightedBatchSampler,
)
from kelpdist.data.windows import timeseries_dataset_from_array

__all__ = [
    "ArrayDataset",
    "BucketBatchSampler",
    "DataLoader",
    "DecayingBatchSampler",
    "GraphExample",
    "GraphPacker",
    "SequentialBatchSampler",
    "ShuffledBatchSampler",
    "WeightedBatchSampler",
    "load_cifar10",
    "load_cifar100",
    "load_fashion_mnist",
    "load_mnist",
    "load_mnist_sample",
    "timeseries_dataset_from_array",
]
