"""What is trained, apart from any framework. Every process draws the same weights and batches."""

import importlib
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Batch = tuple[Array, ...]
Random = np.random.Generator

# Epsilon is meant as in Keras: it is added before the correction for the start from zero.
BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-7
NORM_EPSILON = 1e-5  # Of layer and batch normalization.
BLOCKS, HEADS = 4, 4  # Of `gpt`.
BATCHES = 32
_MORE_THAN_A_RACE_TAKES = 4000


@dataclass(frozen=True)
class Workload:
    name: str
    batch_size: int
    shapes: Sequence[tuple[int, ...]]  # Of the weights, in Keras's order and layouts.
    draw_batch: Callable[[Random], Batch]
    optimizer: Literal["sgd", "adam"]
    learning_rate: float
    matrix_flops: int = 0  # Of one step. With none, there is no floor.
    summed_loss: bool = False  # Whether the loss is a sum over the rows, and not their mean.
    one_process: bool = False
    dropout: float = 0.0  # Its rate. It is left out while losses are compared.
    gammas: Collection[int] = ()  # Which of the weights are the scales of a normalization.
    strides: Sequence[int] = ()  # Of a ResNet's blocks.
    bfloat16: bool = False  # Whether PyTorch also runs it under autocast.
    size_of: Callable[[Batch], Hashable] | None = None  # With this, no two batches are of one size.

    def weights(self) -> list[Array]:
        """Glorot's uniform values, for biases too: zeros would hide one that is left out."""
        random = np.random.default_rng(0)
        weights = [(2 * _uniform(random, *shape) - 1) * _glorot(shape) for shape in self.shapes]
        for index in self.gammas:
            weights[index] = 1 + weights[index] / 4
        return weights

    def batches(self, count: int = BATCHES) -> list[Batch]:
        random = np.random.default_rng(1)
        if self.size_of is None:
            return [self.draw_batch(random) for _ in range(count)]
        drawn = (self.draw_batch(random) for _ in range(_MORE_THAN_A_RACE_TAKES))
        return list({self.size_of(batch): batch for batch in drawn}.values())


def tiny(scale: float, batch_size: int | None) -> Workload:
    """The cost of a step that computes next to nothing, so it has one size only."""

    def draw(random: Random) -> Batch:
        x = _uniform(random, 3, 1)
        return x, 2 * x + _uniform(random, 3, 1)

    return Workload("tiny", 1, [(3, 3), (3, 1)], draw, "sgd", 0.01, one_process=True)


def autoencoder(scale: float, batch_size: int | None) -> Workload:
    rows, widths = batch_size or 128, [784, _scaled(200, scale), 784]

    def draw(random: Random) -> Batch:
        return (_uniform(random, rows, 784),)

    shapes, flops = _dense_shapes(widths), _dense_flops(rows, widths)
    return Workload(
        "autoencoder", rows, shapes, draw, "adam", 0.001, flops, summed_loss=True, bfloat16=True
    )


def mlp(scale: float, batch_size: int | None) -> Workload:
    rows, widths = batch_size or 256, [784, _scaled(1024, scale), _scaled(1024, scale), 10]

    def draw(random: Random) -> Batch:
        return _uniform(random, rows, 784), random.integers(10, size=rows)

    shapes, flops = _dense_shapes(widths), _dense_flops(rows, widths)
    # At 0.001 the first steps overshoot, which blows rounding errors up beyond the loss check.
    return Workload("mlp", rows, shapes, draw, "adam", 0.0001, flops, bfloat16=True)


def cnn(scale: float, batch_size: int | None) -> Workload:
    """Twice a 5x5 "same" convolution, ReLU and 2x2 max pooling; then dense, dropout and dense."""
    rows, first, second = batch_size or 128, _scaled(32, scale), _scaled(64, scale)
    widths = [7 * 7 * second, _scaled(1024, scale), 10]

    def draw(random: Random) -> Batch:
        return _uniform(random, rows, 28, 28, 1), random.integers(10, size=rows)

    shapes = [(5, 5, 1, first), (first,), (5, 5, first, second), (second,), *_dense_shapes(widths)]
    # A weight is used once for each pixel of its layer. The images need no gradient.
    products = [
        2 * rows * n * math.prod(w) for n, w in zip((784, 196, 1, 1), shapes[::2], strict=True)
    ]
    flops = 3 * sum(products) - products[0]
    return Workload("cnn", rows, shapes, draw, "adam", 0.0001, flops, dropout=0.5)


def lstm(scale: float, batch_size: int | None) -> Workload:
    """An embedding, two LSTM layers that start from zero, and a softmax over all words."""
    rows, steps, words, units = batch_size or 32, 20, 10_000, _scaled(200, scale)

    def draw(random: Random) -> Batch:
        # Zipf's law, as in text. Evenly spread words would leave the loss check nothing to see.
        return tuple((words ** random.random((2, rows, steps))).astype(np.int64) - 1)

    layer = [(units, 4 * units), (units, 4 * units), (4 * units,)]
    shapes = [(words, units), *layer, *layer, (units, words), (words,)]
    # Three products for each kernel. The recurrent ones have nothing to do at the first step.
    flops = 3 * 2 * rows * units * (2 * (2 * steps - 1) * 4 * units + steps * words)
    return Workload("lstm", rows, shapes, draw, "adam", 0.001, flops)


def embedding(scale: float, batch_size: int | None, table_rows: int = 1_000_000) -> Workload:
    """The mean of 16 rows of a large table, and a dense layer. Memory bounds it, not FLOPs."""
    rows, width = batch_size or 1024, _scaled(64, scale)

    def draw(random: Random) -> Batch:
        ids, labels = random.integers(table_rows, size=(rows, 16)), random.integers(10, size=rows)
        # With this and the high rate, the table learns enough for the loss check to see it.
        ids[:, 0] = labels
        return ids, labels

    shapes = [(table_rows, width), *_dense_shapes([width, 10])]
    return Workload("embedding", rows, shapes, draw, "sgd", 4.0)


def gpt(scale: float, batch_size: int | None) -> Workload:
    """A decoder with learned positions and pre-norm blocks: causal attention, then GELU.

    One kernel gives a block's queries, keys and values, side by side.
    """
    rows, steps, symbols = batch_size or 16, 128, 65
    width = HEADS * _scaled(256 // HEADS, scale)

    def draw(random: Random) -> Batch:
        text = (symbols ** random.random((rows, steps + 1))).astype(np.int64) - 1  # As in `lstm`.
        return text[:, :-1].copy(), text[:, 1:].copy()

    shapes: list[tuple[int, ...]] = [(symbols, width), (steps, width)]
    attention = _dense_shapes([width, 3 * width]) + _dense_shapes([width, width])
    network, gammas = _dense_shapes([width, 4 * width, width]), []
    for after_norm in [*[attention, network] * BLOCKS, _dense_shapes([width, symbols])]:
        gammas.append(len(shapes))
        shapes += [(width,), (width,), *after_norm]
    kernels = sum(math.prod(shape) for shape in shapes[2:] if len(shape) == 2)
    # Attention has two products, and needs them only for the pairs that the mask lets through.
    pairs = steps * (steps + 1) // 2
    flops = 3 * 2 * rows * (steps * kernels + BLOCKS * 2 * pairs * width)
    return Workload("gpt", rows, shapes, draw, "adam", 0.0001, flops, gammas=gammas, bfloat16=True)


def resnet(scale: float, batch_size: int | None) -> Workload:
    """ResNet-20."""
    return _resnet("resnet", batch_size or 128, scale, [16, 32, 64], depth=3, rate=3e-5)


def resnet18(scale: float, batch_size: int | None) -> Workload:
    """ResNet-18 for small images: its stem is one 3x3 convolution, with no pooling."""
    return _resnet("resnet18", batch_size or 32, scale, [64, 128, 256, 512], depth=2, rate=5e-6)


def _resnet(
    name: str, rows: int, scale: float, widths: Sequence[int], depth: int, rate: float
) -> Workload:
    """A stem, a stage of ``depth`` basic blocks for each width, average pooling and a dense layer.

    Each convolution is padded evenly, has no bias, and is followed by batch normalization. A block
    of stride 2 has a 1x1 convolution on its shortcut, whose weights come after its other two's.

    The ``rate`` has to be low: where rounding flips a ReLU, it flips the signs of small gradients,
    and Adam's first steps move every weight by the whole rate.
    """

    def draw(random: Random) -> Batch:
        images, labels = _uniform(random, rows, 32, 32, 3), random.integers(10, size=rows)
        # A tint for each class, so that the loss falls and the check sees the updates.
        tints = np.stack([labels % 2, labels // 2 % 2, labels // 4], axis=1).astype(np.float32)
        return images + tints[:, None, None] / 4, labels

    # With fewer than 16 channels, PyTorch 2.13's threads corrupt the heap in a shortcut's gradient.
    widths = [max(16, _scaled(width, scale)) for width in widths]
    side, inputs, strides = 32, widths[0], []
    convolutions = [((3, 3, 3, inputs), side)]  # The kernel's shape, and the side of the result.
    for stage, block in itertools.product(range(len(widths)), range(depth)):
        width, stride = widths[stage], 2 if stage > 0 and block == 0 else 1
        side //= stride
        convolutions += [((3, 3, inputs, width), side), ((3, 3, width, width), side)]
        if stride > 1:
            convolutions.append(((1, 1, inputs, width), side))
        inputs = width
        strides.append(stride)
    shapes = [shape for kernel, _ in convolutions for shape in (kernel, kernel[3:], kernel[3:])]
    products = [2 * rows * side**2 * math.prod(kernel) for kernel, side in convolutions]
    return Workload(
        name,
        rows,
        [*shapes, *_dense_shapes([inputs, 10])],
        draw,
        "adam",
        rate,
        3 * (sum(products) + 2 * rows * inputs * 10) - products[0],  # The images need no gradient.
        gammas=range(1, len(shapes), 3),
        strides=strides,
        bfloat16=True,
    )


WORKLOADS: dict[str, Callable[[float, int | None], Workload]] = {
    define.__name__: define
    for define in (tiny, autoencoder, mlp, cnn, lstm, embedding, gpt, resnet, resnet18)
}


def workload_of(name: str, scale: float, batch_size: int | None) -> Workload:
    """One of ``WORKLOADS``, or that of a file in ``science/``."""
    define = WORKLOADS.get(name) or importlib.import_module(f"benchmarks.science.{name}").workload
    return define(scale, batch_size)


def _uniform(random: Random, *shape: int) -> Array:
    return random.random(shape, np.float32)


def _glorot(shape: tuple[int, ...]) -> float:
    inputs, outputs = shape[-2:][0], shape[-1]
    return math.sqrt(6 / (math.prod(shape[:-2]) * (inputs + outputs)))


def _scaled(width: int, scale: float) -> int:
    return max(1, round(width * scale))


def _dense_shapes(widths: Sequence[int]) -> list[tuple[int, ...]]:
    return [shape for pair in itertools.pairwise(widths) for shape in (pair, pair[1:])]


def _dense_flops(rows: int, widths: Sequence[int]) -> int:
    """Three products a layer, but the first layer's input needs no gradient."""
    products = [2 * rows * inputs * units for inputs, units in itertools.pairwise(widths)]
    return 3 * sum(products) - products[0]
