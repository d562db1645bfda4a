"""Small models around one table, and a way to train them that tells all that came of it."""

import numpy as np

import kelpdist as kd

ROWS, WIDTH, BAG, BATCH = 101, 3, 4, 7


def batches(count=3, rows=BATCH):
    """Ids by Zipf's law, so that they repeat within a rank's rows and between ranks."""
    rng = np.random.default_rng(0)
    return [(ROWS ** rng.random((rows, BAG))).astype(np.int64) - 1 for _ in range(count)]


def bag(layer, ids):
    return kd.reduce_sum(kd.tanh(kd.reduce_mean(layer(ids), 1) * 20 + [0.1, 0.2, 0.3]) ** 2)


def large_bag(layer, ids):
    return bag(layer, kd.concat([ids, ids // 2], 1))


def twice(layer, ids):
    first, rest = layer(ids[:, 0]), layer(kd.transpose(ids)[1:] + 1)
    return kd.reduce_sum(kd.sin(first * 9 + rest * 7) * layer(np.array([5])))


def columns(layer, ids):
    return bag(layer, ids) + kd.reduce_sum(
        kd.sin(9 * kd.gather(kd.transpose(layer.embeddings), ids % WIDTH))
    )


def stacked(layer, ids):
    loss, table = bag(layer, ids), layer.embeddings
    return loss + kd.reduce_sum(kd.sin(9 * kd.gather(kd.stack([table, table**2, -table]), [1])))


def tied(layer, ids):
    logits = kd.reduce_sum(layer(ids), 1) @ kd.transpose(layer.embeddings)
    return kd.reduce_sum(kd.losses.softmax_cross_entropy(ids[:, 0], logits))


def penalized(layer, ids):
    return bag(layer, ids) + 0.1 * kd.reduce_sum(kd.square(layer.embeddings))


def sampled(layer, ids):
    hidden = 9 * kd.reduce_sum(layer(ids), 1)
    biases = layer.add_weight([layer.input_dim], "zeros", partitioned=layer.partitioned)
    return kd.reduce_sum(
        kd.losses.sampled_softmax_cross_entropy(
            ids[:, 1], hidden, layer.embeddings, biases, num_sampled=5
        )
    )


class Problem:
    def __init__(self, optimizer, loss=bag, partitioned=False, rows=ROWS, dtype="float64"):
        self.ids = kd.placeholder("int64", [None, BAG])
        self.layer = kd.layers.Embedding(rows, WIDTH, partitioned=partitioned, dtype=dtype)
        self.loss, self.optimizer = loss(self.layer, self.ids), optimizer
        self.pairs = optimizer.compute_gradients(self.loss, weight="sum")
        self.step = [optimizer.apply_gradients(self.pairs), self.loss]

    def state(self):
        return [variable.numpy() for variable in (*self.layer.weights, *self.optimizer.variables)]

    def train(self, device="numpy", data=None):
        session = kd.Session(device=device)
        losses = [session.run(self.step, {self.ids: ids})[1] for ids in data or batches()]
        return losses, self.state()
