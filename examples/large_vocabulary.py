"""A language model whose step reads a few hundred rows of two tables with 200,000 each.

python examples/large_vocabulary.py
mpirun -n 4 python examples/large_vocabulary.py --partitioned
"""

import argparse

import numpy as np

import kelpdist as kd

ROWS, STEPS, SAMPLES, PIECE, REPORTS = 32, 12, 256, 10_000, 3


def made_up_sentences(random, rows, words):
    """Words by Zipf's law, with the frequent ones first. Every other follows from the last."""
    ids = (words ** random.random((rows, STEPS + 1))).astype(np.int64) - 1
    ids[:, 1::2] = ids[:, :-1:2] ^ 1
    return np.minimum(ids, words - 1)


def read_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--words", type=int, default=200_000)
    parser.add_argument("--units", type=int, default=64)
    parser.add_argument("--steps", type=int, default=900)
    parser.add_argument("--partitioned", action="store_true", help="spread the tables over ranks")
    return parser.parse_args()


def main(options):
    x, y = (kd.placeholder("int64", [None, STEPS], name) for name in "xy")
    words, units, partitioned = options.words, options.units, options.partitioned
    vectors = kd.layers.Embedding(words, units, partitioned=partitioned)(x)
    hidden = kd.layers.LSTM(units, return_sequences=True)(vectors)

    output = kd.layers.Layer(name="output")
    table = output.add_weight([words, units], "uniform", partitioned=partitioned)
    # The sampler's own estimate of each word's frequency is a good start.
    frequencies = kd.initializers.Constant(-np.log(np.arange(words) + 1.5))
    biases = output.add_weight([words], frequencies, partitioned=partitioned)
    losses = kd.losses.sampled_softmax_cross_entropy(y, hidden, table, biases, num_sampled=SAMPLES)
    train = kd.optimizers.Adam(0.01, lazy=True, global_clipnorm=5).minimize(kd.reduce_mean(losses))

    # The sampled loss is only for training. The true one takes every word, a piece at a time.
    piece = kd.placeholder("int64", [1, None])  # Its leading 1 says that it is no batch.
    logits = hidden @ kd.transpose(kd.gather(table, piece[0])) + kd.gather(biases, piece[0])
    log_total = kd.reduce_logsumexp(logits, -1)
    right = kd.reduce_sum(hidden * kd.gather(table, y), -1) + kd.gather(biases, y)

    def true_loss(sess, ids):
        feeds = {x: ids[:, :-1], y: ids[:, 1:]}
        pieces = np.split(np.arange(words)[None], range(PIECE, words, PIECE), axis=1)
        totals = [sess.run(log_total, feeds | {piece: each}) for each in pieces]
        return np.mean(np.logaddexp.reduce(totals) - sess.run(right, feeds))

    random = np.random.default_rng(0)
    unseen = made_up_sentences(random, 16, words)
    with kd.Session(strict=True) as sess:
        for step in range(options.steps + 1):
            if step % max(1, options.steps // REPORTS) == 0:
                kd.print(f"step {step}: validation loss {true_loss(sess, unseen):.4f}")
            ids = made_up_sentences(random, ROWS, words)
            sess.run(train, {x: ids[:, :-1], y: ids[:, 1:]})


if __name__ == "__main__":
    main(read_options())
