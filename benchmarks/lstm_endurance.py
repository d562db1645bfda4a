"""Whether a long training run holds steady in memory.

python -m benchmarks.lstm_endurance
"""

import argparse
import resource
import sys

import numpy as np

import kelpdist as kd

WORDS, UNITS = 50, 16


def peak_mib() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


class Predictor:
    def __init__(self) -> None:
        self.x, self.y = (kd.placeholder("int64", [None, None]) for _ in range(2))
        vectors = kd.layers.Embedding(WORDS, UNITS)(self.x)
        logits = kd.layers.Dense(WORDS)(kd.layers.LSTM(UNITS, return_sequences=True)(vectors))
        self.loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=self.y, logits=logits))
        self.update = kd.optimizers.Adam().minimize(self.loss)
        self.session, self.random = kd.Session(strict=True), np.random.default_rng(0)

    def run(self, rows: int, steps: int, training: bool) -> float:
        """The loss on rows that count upwards from a random word."""
        ids = (self.random.integers(WORDS, size=(rows, 1)) + np.arange(steps + 1)) % WORDS
        fetches = [self.loss, self.update] if training else [self.loss]
        return float(self.session.run(fetches, {self.x: ids[:, :-1], self.y: ids[:, 1:]})[0])


def train_for(steps: int) -> None:
    model = Predictor()
    kd.print("| step | loss | peak memory, MiB |\n| --- | --- | --- |")
    for step in range(1, steps + 1):
        model.run(int(model.random.integers(4, 44)), 10, training=True)
        if step % 10 == 0:
            # These add 200 more shapes.
            loss = model.run(int(model.random.integers(4, 204)), 10, training=False)
            if step % 1000 == 0:
                kd.print(f"| {step} | {loss:.4f} | {peak_mib():.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10_000)
    train_for(parser.parse_args().steps)
