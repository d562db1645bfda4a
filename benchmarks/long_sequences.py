"""How long a recurrent network's training step takes to plan, for ever longer sequences.

python -m benchmarks.long_sequences

Planning is the first step of a new model in a new session, less a later step. The same model has
run before, so that no C is compiled.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np

import kelpdist as kd
from kelpdist import layers

ROWS, WORDS, UNITS = 8, 50, 16


def _two_masked_layers(x: kd.Tensor, mask: kd.Tensor) -> kd.Tensor:
    for _ in range(2):
        cell = layers.LSTM(UNITS, return_sequences=True, dropout=0.1, recurrent_dropout=0.1)
        x = layers.Bidirectional(cell)(x, mask=mask, training=True)
    return x


NETWORKS: dict[str, Callable[[kd.Tensor, kd.Tensor], kd.Tensor]] = {
    "SimpleRNN": lambda x, _: layers.SimpleRNN(UNITS, return_sequences=True)(x),
    "GRU": lambda x, _: layers.GRU(UNITS, return_sequences=True)(x),
    "LSTM": lambda x, _: layers.LSTM(UNITS, return_sequences=True)(x),
    "two bidirectional LSTMs, masks and dropout": _two_masked_layers,
}


def step_times(network: str, length: int) -> list[float]:
    """The seconds of the first three steps."""
    with kd.Graph().as_default(), kd.Session(strict=True) as session:
        x, y = (kd.placeholder("int64", [None, None]) for _ in range(2))
        logits = layers.Dense(WORDS)(NETWORKS[network](layers.Embedding(WORDS, UNITS)(x), x != 0))
        loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))
        update = kd.optimizers.Adam().minimize(loss)
        ids = np.random.default_rng(0).integers(WORDS, size=(ROWS, length + 1))
        marks = [time.perf_counter()]
        for _ in range(3):
            session.run([loss, update], {x: ids[:, :-1], y: ids[:, 1:]})
            marks.append(time.perf_counter())
    return list(np.diff(marks))


def main(lengths: list[int]) -> None:
    kd.print("| network | length | planning, s | a step, s |\n| --- | --- | --- | --- |")
    for network in NETWORKS:
        for length in lengths:
            step_times(network, length)
            first, *later = step_times(network, length)
            kd.print(f"| {network} | {length:,} | {first - min(later):.3f} | {min(later):.4f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lengths", type=int, nargs="+", default=[100, 1000, 10_000])
    main(parser.parse_args().lengths)
