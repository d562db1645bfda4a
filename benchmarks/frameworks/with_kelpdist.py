"""The workloads in kelpdist, through its public names and with its defaults."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

import kelpdist as kd
from benchmarks.errors import RaceError
from benchmarks.frameworks import Seat, Trainer
from benchmarks.workloads import (
    BETA_1,
    BETA_2,
    BLOCKS,
    EPSILON,
    HEADS,
    NORM_EPSILON,
    Batch,
    Workload,
)

# The placeholders, with a training flag last if there is dropout; and the loss.
Model = tuple[list[kd.Tensor], kd.Tensor]


def tiny(workload: Workload) -> Model:
    x, y = kd.placeholder("float32", [3, 1]), kd.placeholder("float32", [3, 1])
    a, b = map(kd.Variable, workload.weights())
    return [x, y], kd.reduce_mean(kd.square(kd.matmul(a, x) + b - y))


def autoencoder(workload: Workload) -> Model:
    x = kd.placeholder("float32", [None, 784])
    return [x], 0.5 * kd.reduce_sum(kd.square(_dense(x, workload, ["softplus", None]) - x))


def mlp(workload: Workload) -> Model:
    x, y = kd.placeholder("float32", [None, 784]), kd.placeholder("int64", [None])
    logits = _dense(x, workload, ["relu", "relu", None])
    return [x, y], kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))


def cnn(workload: Workload) -> Model:
    x, y = kd.placeholder("float32", [None, 28, 28, 1]), kd.placeholder("int64", [None])
    training, weights = kd.placeholder("bool", []), workload.weights()
    first, second, hidden, classes = map(len, weights[1::2])
    net = kd.Sequential(
        [
            kd.layers.Conv2D(first, 5, padding="same", activation="relu"),
            kd.layers.MaxPooling2D(2),
            kd.layers.Conv2D(second, 5, padding="same", activation="relu"),
            kd.layers.MaxPooling2D(2),
            kd.layers.Flatten(),
            kd.layers.Dense(hidden, "relu"),
            kd.layers.Dropout(workload.dropout),
            kd.layers.Dense(classes),
        ]
    )
    losses = kd.losses.softmax_cross_entropy(labels=y, logits=net(x, training=training))
    net.set_weights(weights)
    return [x, y, training], kd.reduce_mean(losses)


def lstm(workload: Workload) -> Model:
    x, y = kd.placeholder("int64", [None, None]), kd.placeholder("int64", [None, None])
    words, units = workload.shapes[0]
    recurrent = [kd.layers.LSTM(units, return_sequences=True) for _ in range(2)]
    net = kd.Sequential([kd.layers.Embedding(words, units), *recurrent, kd.layers.Dense(words)])
    logits = net(x)
    net.set_weights(workload.weights())
    return [x, y], kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))


def embedding(workload: Workload, partitioned: bool = False, given: bool = True) -> Model:
    """Without the workload's ``given`` weights, no rank makes a partitioned table whole."""
    x, y = kd.placeholder("int64", [None, 16]), kd.placeholder("int64", [None])
    rows, width = workload.shapes[0]
    table, dense = kd.layers.Embedding(rows, width, partitioned=partitioned), kd.layers.Dense(10)
    logits = dense(kd.reduce_mean(table(x), 1))
    if given:
        values, *others = workload.weights()
        table.set_weights([values])
        dense.set_weights(others)
    return [x, y], kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))


def gpt(workload: Workload) -> Model:
    weights = iter(workload.weights())
    (symbols, width), (steps, _) = workload.shapes[:2]
    tokens, y = kd.placeholder("int64", [None, steps]), kd.placeholder("int64", [None, steps])

    def apply(layer: kd.layers.Layer, x: kd.Tensor) -> kd.Tensor:
        """The layer takes as many of the next weights as it has."""
        x = layer(x)
        layer.set_weights(list(itertools.islice(weights, len(layer.weights))))
        return x

    def normalize(x: kd.Tensor) -> kd.Tensor:
        return apply(kd.layers.LayerNormalization(epsilon=NORM_EPSILON), x)

    def attend(x: kd.Tensor) -> kd.Tensor:
        layer = kd.layers.MultiHeadAttention(HEADS, width // HEADS)
        x = layer(x, x, use_causal_mask=True)
        kernel, bias, *output = itertools.islice(weights, 4)
        thirds = zip(np.split(kernel, 3, axis=1), np.split(bias, 3), strict=True)
        values = zip([*itertools.chain(*thirds), *output], layer.get_weights(), strict=True)
        layer.set_weights([new.reshape(old.shape) for new, old in values])
        return x

    x = apply(kd.layers.Embedding(symbols, width), tokens) + kd.Variable(next(weights))
    for _ in range(BLOCKS):
        x = x + attend(normalize(x))
        hidden = apply(kd.layers.Dense(4 * width, "gelu"), normalize(x))
        x = x + apply(kd.layers.Dense(width), hidden)
    logits = apply(kd.layers.Dense(symbols), normalize(x))
    return [tokens, y], kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))


def resnet(workload: Workload) -> Model:
    images, y = kd.placeholder("float32", [None, 32, 32, 3]), kd.placeholder("int64", [None])
    weights, relu = iter(workload.weights()), kd.activations.relu

    def convolve(x: kd.Tensor, stride: int = 1) -> kd.Tensor:
        kernel, gamma, beta = itertools.islice(weights, 3)
        # With a stride, "same" would pad one side only, which PyTorch's convolution cannot do.
        margins = (len(kernel) // 2,) * 2
        x = kd.conv2d(x, kd.Variable(kernel), stride, [margins, margins])
        norm = kd.layers.BatchNormalization(epsilon=NORM_EPSILON)
        x = norm(x, training=True)
        norm.set_weights([gamma, beta, *norm.get_weights()[2:]])
        return x

    x = relu(convolve(images))
    for stride in workload.strides:
        residual = convolve(relu(convolve(x, stride)))
        x = relu(residual + (convolve(x, stride) if stride > 1 else x))
    dense = kd.layers.Dense(10)
    logits = dense(kd.layers.GlobalAveragePooling2D()(x))
    dense.set_weights(list(weights))
    return [images, y], kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))


MODELS: dict[str, Callable[[Workload], Model]] = {
    "tiny": tiny,
    "autoencoder": autoencoder,
    "mlp": mlp,
    "cnn": cnn,
    "lstm": lstm,
    "embedding": embedding,
    "gpt": gpt,
    "resnet": resnet,
    "resnet18": resnet,
}


def _dense(x: kd.Tensor, workload: Workload, activations: Sequence[str | None]) -> kd.Tensor:
    weights = workload.weights()
    for kernel, bias, activation in zip(weights[::2], weights[1::2], activations, strict=True):
        layer = kd.layers.Dense(len(bias), activation)
        x = layer(x)
        layer.set_weights([kernel, bias])
    return x


def check_ranks(seat: Seat) -> None:
    if kd.size() != seat.ranks:
        raise RaceError(f"Started {seat.ranks} ranks, but the job has {kd.size()}.")


def build(workload: Workload, seat: Seat) -> Trainer:
    check_ranks(seat)
    is_partitioned = seat.variant == "partitioned"
    model = embedding(workload, True) if is_partitioned else MODELS[workload.name](workload)
    device = "opencl" if seat.variant == "opencl" else None
    return trainer_of(
        model, workload, device, "bfloat16" if seat.variant == "bfloat16" else "float32"
    )


def optimizer_of(workload: Workload) -> kd.optimizers.Optimizer:
    if workload.optimizer == "adam":
        return kd.optimizers.Adam(workload.learning_rate, BETA_1, BETA_2, EPSILON)
    return kd.optimizers.SGD(workload.learning_rate)


def trainer_of(
    model: Model,
    workload: Workload,
    device: str | None = None,
    precision: Literal["float32", "bfloat16"] = "float32",
) -> Trainer:
    inputs, loss = model
    fetches = [optimizer_of(workload).minimize(loss), loss]
    # Never "auto", which would race a GPU against the peers' processors.
    device = device or os.environ.get("KELPDIST_DEVICE") or "cpu"
    session = kd.Session(device=device, strict=True, precision=precision)

    def step(batch: Batch, training: bool = True) -> float:
        values = (*batch, training) if workload.dropout else batch
        return float(session.run(fetches, dict(zip(inputs, values, strict=True)))[1])

    versions = {"kelpdist": f"{kd.__version__} on {session.device}"}
    return Trainer(step, versions, checked_step=lambda batch: step(batch, training=False))
