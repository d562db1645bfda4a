"""A transformer's training step on lengths that are new, against the same lengths seen before.

    python -m benchmarks.shapes
    mpirun -n 2 python -m benchmarks.shapes

Each length is fed twice running, in a shuffled order. The first step has to be planned, and the
second has not, so a machine whose speed drifts slows both alike.
"""

import argparse
import time

import numpy as np

import kelpdist as kd

SYMBOLS, WIDTH, HEADS, ROWS = 256, 128, 4, 16
LENGTHS = range(40, 131)


def transformer(blocks: int) -> tuple[kd.Tensor, list[kd.Tensor]]:
    """The placeholder for the text, and the fetches of a training step."""
    text = kd.placeholder("int64", [None, None], "text")
    tokens, following = text[:, :-1], text[:, 1:]
    positions = kd.layers.Embedding(LENGTHS.stop, WIDTH)(kd.range(kd.shape(tokens)[1]))
    x = kd.layers.Embedding(SYMBOLS, WIDTH)(tokens) + positions
    for _ in range(blocks):
        normal = kd.layers.LayerNormalization()(x)
        attention = kd.layers.MultiHeadAttention(HEADS, WIDTH // HEADS)
        x = x + attention(normal, normal, use_causal_mask=True)
        hidden = kd.layers.Dense(4 * WIDTH, "gelu")(kd.layers.LayerNormalization()(x))
        x = x + kd.layers.Dense(WIDTH)(hidden)
    logits = kd.layers.Dense(SYMBOLS)(kd.layers.LayerNormalization()(x))
    loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(following, logits))
    return text, [loss, kd.optimizers.Adam(1e-4).minimize(loss)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--blocks", type=int, default=6, help="the transformer's depth")
    options = parser.parse_args()
    kd.set_seed(0)
    text, fetches = transformer(options.blocks)
    session, random = kd.Session(device="cpu"), np.random.default_rng(0)

    def timed(length: int) -> float:
        feeds = {text: random.integers(SYMBOLS, size=(ROWS, length + 1))}
        start = time.perf_counter()
        session.run(fetches, feeds)
        return time.perf_counter() - start

    first, *others = random.permutation(LENGTHS)
    kd.print(f"The first step took {timed(first):.2f} s.")
    new, seen = np.transpose([(timed(length), timed(length)) for length in others])
    later = [timed(length) for length in others]
    kd.print(
        f"{len(others)} lengths on {kd.size()} rank(s): {1e3 * new.mean():.1f} ms when new, "
        f"{1e3 * seen.mean():.1f} ms when just seen, {1e3 * np.mean(later):.1f} ms in a second "
        f"pass.\nNew over seen: {new.sum() / seen.sum():.2f}× in all, and "
        f"{np.median(new / seen):.2f}× at the median."
    )


if __name__ == "__main__":
    main()
