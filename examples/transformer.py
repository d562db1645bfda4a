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


def block(x):
    """Attention and then a small network, each on a normalized copy and added to the stream."""
    normal = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(normal, normal, use_causal_mask=True)
    hidden = layers.Dense(2 * WIDTH, "relu")(layers.LayerNormalization()(x))
    return x + layers.Dense(WIDTH)(hidden)


def draw(random, rows):
    """Rows such as 3 1 4 | 4 1 3."""
    digits = random.integers(10, size=(rows, DIGITS))
    return np.hstack([digits, np.full((rows, 1), SEPARATOR), digits[:, ::-1]])


tokens = kd.placeholder("int64", [None, None], name="tokens")
answers = kd.placeholder("int64", [None, DIGITS], name="answers")
positions = kd.range(kd.shape(tokens)[1])
x = layers.Embedding(11, WIDTH)(tokens) + layers.Embedding(2 * DIGITS, WIDTH)(positions)
for _ in range(options.blocks):
    x = block(x)
logits = layers.Dense(10)(layers.LayerNormalization()(x))
# Nothing predicts the random digits before the separator, so only those after it count.
loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=answers, logits=logits[:, DIGITS:]))
train = kd.optimizers.Adam(0.005).minimize(loss)
next_token = kd.argmax(logits[:, -1], 1)

random = np.random.default_rng(0)
with kd.Session(strict=True) as sess:
    for step in range(1, options.steps + 1):
        rows = draw(random, 32)
        _, value = sess.run([train, loss], {tokens: rows[:, :-1], answers: rows[:, -DIGITS:]})
        if step % 50 == 0:
            kd.print(f"step {step}: loss {value:.4f}")

    rows = draw(random, 100)
    written = rows[:, : DIGITS + 1]
    for _ in range(DIGITS):
        written = np.column_stack([written, sess.run(next_token, {tokens: written})])
    kd.print(f"{written[0, :DIGITS]} -> {written[0, -DIGITS:]}")
    kd.print(f"share of rows reversed without a mistake {(written == rows).all(1).mean():.2f}")
    kd.print(f"fingerprint: {kd.fingerprint(kd.trainable_variables())}")
