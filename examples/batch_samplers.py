"""Trains one classifier on the bundled digits with several batch samplers, and compares them.

python examples/batch_samplers.py
mpirun -n 4 python examples/batch_samplers.py
"""

import numpy as np

import kelpdist as kd

EPOCHS = 4


class BalancedBatches:
    """A sampler of your own: any iterable of index lists. Here each holds all digits equally."""

    def __init__(self, labels, per_digit):
        self.rows = np.stack([np.flatnonzero(labels == digit) for digit in range(10)])
        self.per_digit = per_digit
        self.random = np.random.default_rng(0)  # Unseeded would work too, with a warning.

    def __iter__(self):
        rows = self.random.permuted(self.rows, axis=1)
        for start in range(0, rows.shape[1], self.per_digit):
            yield rows[:, start : start + self.per_digit].ravel()


(images, labels), (test_images, test_labels) = kd.data.load_mnist_sample()
dataset = kd.data.ArrayDataset(images, labels)
samplers = {
    "sequential": kd.data.SequentialBatchSampler(dataset, 100),
    "shuffled": kd.data.ShuffledBatchSampler(dataset, 100),
    "eights five times as often": kd.data.WeightedBatchSampler(np.where(labels == 8, 5, 1), 100),
    "decaying from 400 rows": kd.data.DecayingBatchSampler(dataset, 400, rate=0.8),
    "balanced": BalancedBatches(labels, per_digit=10),
    "a list of two batches": [list(range(100)), list(range(100, 150))],
}

x = kd.placeholder("float32", [None, 784], name="x")
y = kd.placeholder("int64", [None], name="y")
logits = kd.layers.Dense(10)(kd.layers.Dense(64, activation="relu")(x))
loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(labels=y, logits=logits))
train = kd.optimizers.Adam(0.003).minimize(loss)
accuracy = kd.reduce_mean(kd.cast(kd.equal(kd.argmax(logits, 1), y), "float32"))
start_over = kd.global_variables_initializer()

with kd.Session() as sess:
    for name, sampler in samplers.items():
        sess.run(start_over)
        loader, steps = kd.data.DataLoader(dataset, batch_sampler=sampler), 0
        for _ in range(EPOCHS):
            for xs, ys in loader:
                sess.run(train, {x: xs, y: ys})
                steps += 1
        score = sess.run(accuracy, {x: test_images, y: test_labels})
        kd.print(f"{name:<27} {steps:>4} steps, test accuracy {score:.3f}")
