"""Train a deep transformer with and without `kd.recompute`, by turns: its memory and its time.

Also runs under mpirun. The memory is that of rank 0's plan, apart from the variables.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Sequence

import numpy as np

import kelpdist as kd
from benchmarks.arguments import positive

SYMBOLS, HEADS = 65, 4


def block(x: kd.Tensor) -> kd.Tensor:
    layers, width = kd.layers, x.sizes[-1]
    assert width is not None
    normal = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(HEADS, width // HEADS)(normal, normal, use_causal_mask=True)
    hidden = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x))
    return x + layers.Dense(width)(hidden)


class Training:
    def __init__(self, recomputes: bool, blocks: int, width: int, rows: int, tokens: int) -> None:
        with kd.Graph().as_default():
            ids = kd.placeholder("int64", [None, tokens + 1])
            x = kd.layers.Embedding(SYMBOLS, width)(ids[:, :-1])
            for _ in range(blocks):
                x = kd.recompute(block)(x) if recomputes else block(x)
            logits = kd.layers.Dense(SYMBOLS)(kd.layers.LayerNormalization()(x))
            loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(ids[:, 1:], logits))
            self._fetches = [kd.optimizers.Adam(1e-4).minimize(loss), loss]
            self._session = kd.Session(device="cpu")
        self._feeds = {ids: np.random.default_rng(0).integers(SYMBOLS, size=(rows, tokens + 1))}
        self.losses: list[float] = []

    def megabytes(self) -> float:
        text = self._session.explain(self._fetches, self._feeds)
        sizes = re.findall(r"([\d,]+) bytes  (?:feeds, activations|gradients and their)", text)
        return sum(int(size.replace(",", "")) for size in sizes) / 1e6

    def timed_step(self) -> float:
        start = time.perf_counter()
        self.losses.append(float(self._session.run(self._fetches, self._feeds)[1]))
        return time.perf_counter() - start


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.recompute", description=__doc__)
    for name, default in {"blocks": 24, "width": 128, "rows": 16, "tokens": 128}.items():
        parser.add_argument(f"--{name}", type=positive(int), default=default)
    parser.add_argument("--rounds", type=positive(int), default=15)
    given = parser.parse_args(arguments)
    sizes = given.blocks, given.width, given.rows, given.tokens
    plain, recomputing = both = [Training(recomputes, *sizes) for recomputes in (False, True)]
    _, *rounds = [[each.timed_step() for each in both] for _ in range(1 + given.rounds)]
    if plain.losses != recomputing.losses:
        sys.exit(f"The losses differ: {plain.losses} and {recomputing.losses}.")

    kept, dropped = (each.megabytes() for each in both)
    before, after = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    slowdown = statistics.median(second / first for first, second in rounds)
    kd.print("| | plain | recompute | ratio |\n| --- | --- | --- | --- |")
    kd.print(
        f"| activations and gradients, MB | {kept:.1f} | {dropped:.1f} | {dropped / kept:.2f} |"
    )
    kd.print(f"| a step, ms | {before:.1f} | {after:.1f} | {slowdown:.2f} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
