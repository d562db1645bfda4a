"""A small causal transformer learns to write a row of digits backwards.

python examples/transformer.py
mpirun -n 4 python examples/transformer.py
"""

import argparse

import numpy as np

import kelpdist as kd
from kelpdist import layers

DIGITS, SEPARATOR, WIDTH, HEADS = 6, 10, 32, 4

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=300)
parser.add_argument("--blocks", type=int, default=2)
options = parser.parse_args()


class Block(layers.Layer):
    """Attention and then a small network, each on a normalized copy and added to the stream."""

    def __init__(self):
        super().__init__()
        self.norms = layers.LayerNormalization(), layers.LayerNormalization()
        self.attention = layers.MultiHeadAttention(HEADS, WIDTH // HEADS)
        self.widen, self.narrow = layers.Dense(2 * WIDTH, "relu"), layers.Dense(WIDTH)

    def call(self, x, cache):
        normal = self.norms[0](x)
        x += self.attention(normal, normal, use_causal_mask=True, cache=cache)
        return x + self.narrow(self.widen(self.norms[1](x)))


class Transformer(layers.Layer):
    def __init__(self):
        super().__init__()
        self.words, self.places = layers.Embedding(11, WIDTH), layers.Embedding(2 * DIGITS, WIDTH)
        self.blocks = [Block() for _ in range(options.blocks)]
        self.norm, self.head = layers.LayerNormalization(), layers.Dense(10)

    def call(self, tokens, cache=None):
        positions = kd.range(kd.shape(tokens)[1]) if cache is None else cache.positions(tokens)
        x = self.words(tokens) + self.places(positions)
        for block in self.blocks:
            x = block(x, cache)
        return self.head(self.norm(x))


def draw(random, rows):
    """Rows such as 3 1 4 | 4 1 3."""
    digits = random.integers(10, size=(rows, DIGITS))
    return np.hstack([digits, np.full((rows, 1), SEPARATOR), digits[:, ::-1]])


tokens = kd.placeholder("int64", [None, None], name="tokens")
answers = kd.placeholder("int64", [None, DIGITS], name="answers")
transformer = Transformer()
logits = transformer(tokens)
# Nothing predicts the random digits before the separator, so only those after it count.
loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=answers, logits=logits[:, DIGITS:]))
train = kd.optimizers.Adam(0.005).minimize(loss)
# The cache remembers the tokens of earlier runs, so each run takes only the new ones.
cache = layers.KeyValueCache(batch_size=100, max_length=2 * DIGITS)
next_token = kd.argmax(transformer(tokens, cache=cache)[:, -1:], 2)

random = np.random.default_rng(0)
with kd.Session(strict=True) as sess:
    for step in range(1, options.steps + 1):
        rows = draw(random, 32)
        _, value = sess.run([train, loss], {tokens: rows[:, :-1], answers: rows[:, -DIGITS:]})
        if step % 50 == 0:
            kd.print(f"step {step}: loss {value:.4f}")

    rows = draw(random, cache.batch_size)
    written = new = rows[:, : DIGITS + 1]
    for _ in range(DIGITS):
        new = sess.run(next_token, {tokens: new})
        written = np.hstack([written, new])
    kd.print(f"{written[0, :DIGITS]} -> {written[0, -DIGITS:]}")
    kd.print(f"share of rows reversed without a mistake {(written == rows).all(1).mean():.2f}")
    kd.print(f"fingerprint: {kd.fingerprint(kd.trainable_variables())}")
