"""Trains a character-level GPT on a text in float32 and in bfloat16, and compares the losses.

Both start from the same weights and see the same batches. The text's last tenth is held out.
"""

import argparse
import time
from pathlib import Path
from typing import Literal

import numpy as np

import kelpdist as kd
from benchmarks.arguments import positive
from benchmarks.workloads import Array

ROWS, TOKENS, WIDTH, HEADS, BLOCKS = 16, 64, 128, 4, 2
RATE, WARM_UP = 0.004, 0.05  # The rate rises over this share of the steps, and then falls to zero.


def logits_of(tokens: kd.Tensor, symbols: int) -> kd.Tensor:
    layers = kd.layers
    x = layers.Embedding(symbols, WIDTH)(tokens) + layers.Embedding(TOKENS, WIDTH)(kd.range(TOKENS))
    for _ in range(BLOCKS):
        normal = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(normal, normal, use_causal_mask=True)
        x += layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(layers.LayerNormalization()(x)))
    return layers.Dense(symbols)(layers.LayerNormalization()(x))


def train(
    text: Array, steps: int, precision: Literal["float32", "bfloat16"]
) -> tuple[float, float]:
    """The validation loss in nats a character, and the median seconds of a step."""
    windows = np.lib.stride_tricks.sliding_window_view(text, TOKENS + 1)
    cut, random, seconds = len(text) * 9 // 10, np.random.default_rng(0), []
    with kd.Graph().as_default(), kd.Session(device="cpu", precision=precision) as session:
        kd.set_seed(0)
        x, y = (kd.placeholder("int64", [None, TOKENS]) for _ in range(2))
        logits = logits_of(x, int(text.max()) + 1)
        loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))
        update = (optimizer := kd.optimizers.Adam(RATE)).minimize(loss)
        for done in (np.arange(steps) + 0.5) / steps:
            optimizer.learning_rate = RATE * min(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            rows, start = windows[random.integers(cut - TOKENS, size=ROWS)], time.perf_counter()
            session.run(update, {x: rows[:, :-1], y: rows[:, 1:]})
            seconds.append(time.perf_counter() - start)
        held_out = windows[cut::TOKENS]
        batches = held_out[: len(held_out) // ROWS * ROWS].reshape(-1, ROWS, TOKENS + 1)
        losses = [session.run(loss, {x: rows[:, :-1], y: rows[:, 1:]}) for rows in batches]
    return float(np.mean(losses)), float(np.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="a text file, such as tinyshakespeare.txt")
    parser.add_argument("--steps", type=positive(int), default=1500)
    options, fewest = parser.parse_args(), 10 * (ROWS + 1) * TOKENS
    if not options.text.is_file() or options.text.stat().st_size < fewest:
        parser.error(f"{options.text} must be a file of at least {fewest:,} bytes")
    _, text = np.unique(np.fromfile(options.text, np.uint8), return_inverse=True)
    exact, slow = train(text, options.steps, "float32")
    rounded, fast = train(text, options.steps, "bfloat16")
    kd.print(f"float32:  validation loss {exact:.4f}")
    kd.print(f"bfloat16: validation loss {rounded:.4f} ({rounded - exact:+.4f})")
    kd.print(f"A step in bfloat16 is {slow / fast:.2f} times as fast.")


if __name__ == "__main__":
    main()
