"""Predicts the next word with an LSTM, trained by truncated backpropagation through time.

python examples/lstm_language_model.py
mpirun -n 2 python examples/lstm_language_model.py --text book.txt
"""

import argparse
import collections
import re
from pathlib import Path

import numpy as np

import kelpdist as kd

ROWS, STEPS, WORDS, RATE, CLIP = 32, 20, 4000, 0.003, 5.0


def made_up_text():
    """The second half of each sentence repeats its subject, which takes memory to predict."""
    random = np.random.default_rng(0)
    animals, verbs = ["otter", "seal", "crab", "eel"], ["sees", "chases", "follows"]
    parts = zip(*(random.choice(words, 4000) for words in (animals, verbs, animals)), strict=True)
    return " ".join(f"The {a} {verb} the {b}, and then the {a} sleeps." for a, verb, b in parts)


def read_ids(text):
    """Ids for training and validation, and how many there are. Rare words share the id 0."""
    tokens = []
    for sentence in re.split(r"[.!?]+", text.lower()):
        if words := re.findall(r"[\w']+", sentence):
            tokens += [*words, "<eos>"]
    cut = len(tokens) * 9 // 10
    common = collections.Counter(tokens[:cut]).most_common(WORDS - 1)
    known = {word: number for number, (word, _) in enumerate(common, 1)}
    ids = np.array([known.get(token, 0) for token in tokens], np.int64)
    return ids[:cut], ids[cut:], len(known) + 1


def windows(ids):
    """Each row goes on where it stopped in the window before, so its state stays valid."""
    rows = ids[: len(ids) // ROWS * ROWS].reshape(ROWS, -1)
    for start in range(0, rows.shape[1] - 1, STEPS):
        window = rows[:, start : start + STEPS + 1]
        yield window[:, :-1], window[:, 1:]


def read_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text", type=Path, metavar="FILE", help="default: a made-up text")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--units", type=int, default=200)
    parser.add_argument("--dropout", type=float, default=0.3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    try:
        text = options.text.read_text(encoding="utf-8") if options.text else made_up_text()
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.text} as UTF-8 text: {error}")
    options.training, options.validation, options.words = read_ids(text)
    if len(options.validation) < 2 * ROWS:
        parser.error(f"the text needs at least {20 * ROWS} words")
    return options


def main(options):
    kd.set_seed(options.seed)
    x, y = (kd.placeholder("int64", [None, None], name) for name in "xy")
    h, c = (kd.placeholder("float32", [None, options.units], name) for name in "hc")
    training = kd.placeholder_with_default(False, shape=[])

    dropout = kd.layers.Dropout(options.dropout)
    lstm = kd.layers.LSTM(options.units, return_sequences=True, return_state=True)
    vectors = dropout(kd.layers.Embedding(options.words, options.units)(x), training=training)
    outputs, *final_state = lstm(vectors, initial_state=[h, c])
    logits = kd.layers.Dense(options.words)(dropout(outputs, training=training))
    loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))
    train = kd.optimizers.Adam(RATE, global_clipnorm=CLIP).minimize(loss)

    def mean_loss(sess, ids, update=None):
        state, total, count = np.zeros((2, ROWS, options.units)), 0.0, 0
        for xs, ys in windows(ids):
            # A fed state is a plain array, so the gradient stops at the window's start.
            feeds = {x: xs, y: ys, h: state[0], c: state[1], training: update is not None}
            value, state, _ = sess.run([loss, final_state, [] if update is None else update], feeds)
            total, count = total + float(value) * ys.size, count + ys.size
        return total / count

    with kd.Session(strict=True) as sess:
        for epoch in range(1, options.epochs + 1):
            seen = mean_loss(sess, options.training, train)
            unseen = mean_loss(sess, options.validation)
            kd.print(f"epoch {epoch}: training loss {seen:.4f}, validation loss {unseen:.4f}")
        kd.print(f"fingerprint: {kd.fingerprint(kd.trainable_variables())}")


if __name__ == "__main__":
    main(read_options())
