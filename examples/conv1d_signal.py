"""Predicts the next sample of a noisy chord, with a stack of dilated causal convolutions.

python examples/conv1d_signal.py
mpirun -n 4 python examples/conv1d_signal.py
"""

import argparse

import numpy as np

import kelpdist as kd
from kelpdist import layers


def chords(count, steps, random):
    """Sums of two sine waves and noise: the samples, and the samples one step later."""
    speeds, phases = random.uniform(0.2, 0.9, (count, 1, 2)), random.uniform(0, 7, (count, 1, 2))
    waves = np.sin(speeds * np.arange(steps + 1)[:, None] + phases).sum(2, keepdims=True)
    signal = (waves + random.normal(0, 0.05, waves.shape)).astype("float32")
    return signal[:, :-1], signal[:, 1:]


def main():
    parser = argparse.ArgumentParser(description="Train a causal Conv1D network on a signal.")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    signal = kd.Input([None, 1])  # Of any length.
    x = layers.Conv1D(16, 3, padding="causal")(signal)
    for rate in (1, 2, 4):  # Together the layers see the last 17 samples, and no later one.
        x += layers.Conv1D(16, 3, padding="causal", dilation_rate=rate, activation="tanh")(x)
    model = kd.Model(signal, layers.Conv1D(1, 1)(x))

    random = np.random.default_rng(0)
    model.compile(kd.optimizers.Adam(0.01), "mse")
    model.fit(*chords(512, 64, random), batch_size=16, epochs=args.epochs)

    past, future = chords(64, 256, random)
    kd.print(f"repeating the last sample: squared error {np.mean((past - future) ** 2):.4f}")
    kd.print(f"the network: squared error {model.evaluate(past, future, verbose=0):.4f}")


if __name__ == "__main__":
    main()
