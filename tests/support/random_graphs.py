"""Seeded random training programs. Needs no pytest, so a script under mpirun can import it.

Many of the graphs hold ops that cannot be split, so expect a ``KelpWarning`` on several ranks.
"""

import math
import random

import numpy as np

import kelpdist as kd


def program(seed, dtype="float64", device="numpy", session=kd.Session, kind=None):
    """Train the graph of this seed. Returns each step's results, and the variables at the end."""
    with kd.Graph().as_default():
        builder = (kind or Builder)(seed, dtype)
        train, results = builder.build()
        running = session(device=device)
        steps = [running.run([train, *results], builder.feeds())[1:] for _ in range(builder.steps)]
        return {"results": steps, "variables": [v.numpy() for v in kd.global_variables()]}


class Builder:
    """Grows a pool of tensors. Each ``op_*`` method makes a new one from the one it is given."""

    steps, most_elements = 3, 1500

    def __init__(self, seed, dtype):
        self.choose, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = dtype
        rows = self.batch_size()
        self.ids = kd.placeholder("int64", [rows], batch_axis=0)
        self.pool = [
            kd.placeholder(dtype, [rows, 3], batch_axis=0),
            kd.placeholder(dtype, [rows, 2, 4], batch_axis=0),
            kd.placeholder(dtype, [2, rows, 3], batch_axis=1),
            kd.placeholder(dtype, [3, 3]),
        ]
        self.fed, self.weights = list(self.pool), []

    def batch_size(self):
        return self.choose.choice([1, 3, 4, 5, 6, 7, 12])

    def feeds(self):
        floats = {x: self.numbers.uniform(-1, 1, x.shape) for x in self.fed}
        return floats | {self.ids: self.numbers.integers(0, 5, self.ids.shape)}

    def build(self):
        ops = [getattr(self, name) for name in dir(self) if name.startswith("op_")]
        self.pool.append(self.op_dense(self.pool[0]))
        for _ in range(self.choose.randint(4, 22)):
            new = self.choose.choice(ops)(self.recent())
            if new is not None and new.ndim <= 4 and math.prod(new.shape) <= self.most_elements:
                self.pool.append(new)
        terms = [self.term(x) for x in (self.pool[-1], self.recent(), self.pool[len(self.fed)])]
        terms += [0.1 * kd.reduce_sum(w * w) for w in self.weights if self.chance(0.4)]
        loss = kd.add_n(terms) if self.chance(0.5) else sum(terms)
        train = kd.group(self.optimizer().minimize(loss), self.assignments())
        fetched = [*self.choose.sample(self.pool, 2), self.choose.choice(self.weights)]
        return train, [loss, *fetched]

    def optimizer(self):
        # No Adam: it would blow the rounding noise of a gradient that cancels up to a whole step.
        return kd.optimizers.SGD(
            0.05,
            momentum=self.choose.choice([0, 0.5]),
            global_clipnorm=self.choose.choice([None, 1]),
        )

    def term(self, x):
        total = self.choose.choice([kd.reduce_sum, kd.reduce_mean])
        return total(kd.sin(x + 1)) / math.sqrt(math.prod(x.shape))

    def assignments(self):
        a, b, c = (self.variable([3, 3], trainable=False) for _ in range(3))
        tracked = self.recent()
        average = self.variable(tracked.shape, trainable=False)
        choices = [b, a, c, a.T, b.T + a, c * a[::-1], kd.tanh(a @ b), b - kd.reduce_mean(tracked)]
        self.pool += choices
        return [
            *(kd.assign(each, self.choose.choice(choices)) for each in (a, b, c)),
            kd.assign(average, tracked if self.chance(0.3) else 0.9 * average + 0.1 * tracked),
        ]

    def chance(self, probability):
        return self.choose.random() < probability

    def recent(self):
        return self.choose.choice(self.pool[-2:] if self.chance(0.7) else self.pool)

    def like(self, x):
        return self.choose.choice([y for y in self.pool if y.shape == x.shape])

    def axis(self, x):
        return self.choose.randrange(-x.ndim, x.ndim)

    def variable(self, shape, trainable=True):
        return kd.Variable(self.numbers.uniform(-0.7, 0.7, shape).astype(self.dtype), trainable)

    def weight(self, *shape):
        shared = [w for w in self.weights if w.shape == shape]
        if shared and self.chance(0.5):
            return self.choose.choice(shared)
        self.weights.append(self.variable(shape))
        return self.weights[-1]

    def op_unary(self, x):
        ops = [kd.tanh, kd.sigmoid, kd.sin, kd.negative, kd.ops.softplus, kd.activations.elu]
        return self.choose.choice([*ops, lambda x: kd.ops.relu(x + 0.123), lambda x: x * 0.5])(x)

    def op_binary(self, x):
        fitting = [y for y in self.pool if _broadcasts(y.shape, x.shape)]
        y = self.choose.choice(fitting)
        ops = [kd.add, kd.subtract, lambda x, y: x * kd.tanh(y), lambda x, y: x / (2 + y * y)]
        return self.choose.choice([*ops, lambda x, y: kd.maximum(x, y + 0.123)])(x, y)

    def op_add_n(self, x):
        return kd.add_n([x, self.like(x), self.like(x)]) / 3

    def op_bias(self, x):
        return x + self.weight(*(n if self.chance(0.5) else 1 for n in x.shape[1:]))

    def op_dense(self, x):
        if x.ndim:
            return x @ self.weight(x.shape[-1], self.choose.randint(1, 4)) / x.shape[-1] ** 0.5

    def op_product(self, x):
        if x.ndim >= 2:
            transposed = {self.choose.choice(["transpose_a", "transpose_b"]): True}
            return kd.matmul(x, kd.tanh(self.like(x)), **transposed) / max(x.shape)

    def op_reduce(self, x):
        axes = [axis for axis in range(x.ndim) if self.chance(0.4)]
        op = self.choose.choice([kd.reduce_sum, kd.reduce_mean, kd.reduce_logsumexp])
        return op(x, axes, self.chance(0.5)) * 0.5

    def op_extreme(self, x):
        if x.ndim:
            # Without this, rounding would decide between elements that are equal on paper.
            apart = x + self.numbers.uniform(-0.1, 0.1, x.shape)
            return self.choose.choice([kd.reduce_max, kd.reduce_min])(apart, self.axis(x))

    def op_normalize(self, x):
        if x.ndim:
            axis = self.axis(x)
            centred = x - kd.reduce_mean(x, axis, True)
            return centred * kd.rsqrt(kd.reduce_mean(centred**2, axis, True) + 0.5)

    def op_transpose(self, x):
        return kd.transpose(x, self.choose.sample(range(x.ndim), x.ndim))

    def op_merge(self, x):
        if x.ndim >= 2:
            at = self.choose.randrange(x.ndim - 1)
            return kd.reshape(x, [*x.shape[:at], -1, *x.shape[at + 2 :]])

    def op_unmerge(self, x):
        if x.ndim:
            at = self.axis(x) % x.ndim
            part = self.choose.choice([n for n in range(1, 13) if x.shape[at] % n == 0])
            return kd.reshape(x, [*x.shape[:at], part, -1, *x.shape[at + 1 :]])

    def op_join(self, x):
        if x.ndim:
            return self.choose.choice([kd.concat, kd.stack])([x, self.like(x)], self.axis(x))

    def op_slice(self, x):
        if x.ndim:
            at = self.axis(x) % x.ndim
            half = x.shape[at] // 2
            cuts = [
                -1,
                slice(half, None),
                slice(half + 1),
                slice(None, None, -1),
                slice(0, None, 2),
            ]
            return x[(*[slice(None)] * at, self.choose.choice(cuts))]

    def op_gather(self, x):
        if x.ndim:
            at = self.axis(x)
            return kd.gather(x, self.numbers.integers(0, x.shape[at], 3), axis=at)

    def op_embed(self, x):
        return kd.gather(self.weight(5, 3), self.ids)

    def op_noise(self, x):
        if self.chance(0.5):
            return kd.dropout(x, 0.3)
        draw = self.choose.choice([kd.random_uniform, kd.random_normal, kd.truncated_normal])
        return x + 0.2 * draw(kd.shape(x), dtype=self.dtype)


def _broadcasts(shape, target):
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(n in (1, wanted) for n, wanted in pairs)
