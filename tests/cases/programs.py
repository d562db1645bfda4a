"""Training programs whose result must not depend on the number of ranks.

Each is written as for one process. They run on threads for breadth and under mpirun for truth.
"""

import itertools

import numpy as np

import kelpdist as kd
from kelpdist import layers

STEPS, TIME, FEATURES = 20, 3, 4
PROGRAMS = {}


def _dense(x, units=5, activation="tanh"):
    return layers.Dense(units, activation)(x)


def _errors(x, y):
    return kd.square(_dense(_dense(x), 2, None) - y)


def _batches(rows, size, dtype, generator):
    xs = generator.normal(size=(rows, TIME * FEATURES)).astype(dtype)
    ys = np.sin(xs[:, :2] + xs[:, 2:4])
    loader = kd.data.DataLoader(kd.data.ArrayDataset(xs, ys), size, shuffle=True)
    return itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), STEPS)


def program(rows=64, batch_size=16, data_differs=False):
    def register(build_loss):
        def run(dtype, device):
            with kd.Graph().as_default():
                x = kd.placeholder(dtype, [None, TIME * FEATURES])
                y = kd.placeholder(dtype, [None, 2])
                loss = build_loss(x, y)
                # Plain descent shows a wrongly scaled gradient, which Adam would hide.
                train = kd.optimizers.Momentum(0.002, 0.5).minimize(loss)
                # Only rank 0 seeds its data, so that there is a one-process result to compare with.
                generator = np.random.default_rng(None if data_differs and kd.rank() else 1)
                with kd.Session(device=device, strict=True) as sess:
                    batches = _batches(rows, batch_size, dtype, generator)
                    losses = [sess.run([train, loss], {x: a, y: b})[1] for a, b in batches]
                return [np.array(losses), *(v.numpy() for v in kd.global_variables())]

        PROGRAMS[build_loss.__name__] = run
        return build_loss

    return register


@program()
def summed(x, y):
    return kd.reduce_sum(_errors(x, y))


@program()
def mean(x, y):
    return kd.reduce_mean(_errors(x, y))


@program()
def mixed(x, y):
    errors = _errors(x, y)
    return 0.1 * kd.reduce_sum(errors[:, 0]) + 3 * kd.reduce_mean(errors[:, 1]) + 2


@program()
def weight_penalty(x, y):
    loss = kd.reduce_mean(_errors(x, y))
    return loss + kd.add_n([kd.reduce_sum(kd.square(w)) for w in kd.trainable_variables()])


@program()
def root_of_mean(x, y):
    return kd.sqrt(kd.reduce_mean(_errors(x, y)))


@program()
def maximum(x, y):
    return kd.reduce_max(_errors(x, y))


@program()
def batch_statistics(x, y):
    hidden = layers.Dense(6, use_bias=False)(x)
    centred = hidden - kd.reduce_mean(hidden, 0)
    normal = centred * kd.rsqrt(kd.reduce_mean(kd.square(centred), 0) + 1e-3)
    return kd.reduce_sum(_errors(normal, y))


@program()
def dropout_and_noise(x, y):
    net = kd.Sequential([layers.GaussianNoise(0.5), layers.Dense(9), layers.Dropout(0.4)])
    return kd.reduce_sum(_errors(net(x, training=True), y))


@program(rows=103)
def uneven_batches(x, y):
    return kd.reduce_mean(_errors(x, y))


@program(rows=33)
def one_row_batch(x, y):
    return kd.reduce_sum(_errors(x, y))


@program(rows=50, batch_size=13)
def time_major(x, y):
    steps = kd.transpose(kd.reshape(x, [-1, TIME, FEATURES]), [1, 0, 2])
    flat = kd.dropout(_dense(kd.reshape(steps, [-1, FEATURES])), 0.2)
    first, middle, last = kd.unstack(kd.reshape(flat, [TIME, -1, 5]))
    return kd.reduce_sum(_errors(first * middle + 2 * last, y))


@program(data_differs=True)
def unseeded_feeds(x, y):
    return kd.reduce_mean(_errors(x, y))
