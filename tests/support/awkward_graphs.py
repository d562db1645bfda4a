"""Seeded random programs for comparing bits, which need not be well conditioned.

They have what makes sums hard to divide: batches of many sizes, a second batch with other rows,
one with its rows second, shared weights, loops, long axes, signed zeros and subnormal totals.
"""

import math

import numpy as np

import kelpdist as kd
from kelpdist.ops.scanning import scan
from tests.support.random_graphs import Builder


class AwkwardBuilder(Builder):
    steps, most_elements = 2, 60_000

    def __init__(self, seed, dtype):
        super().__init__(seed, dtype)
        rows, choose = self.ids.shape[0], self.choose
        picture = [choose.randint(1, 6), choose.randint(2, 6), choose.choice([1, 3, 16])]
        others = choose.choice([1, 2, 4, 7, 2 * rows, rows + 1])
        self.images, self.other, self.column = added = [
            kd.placeholder(dtype, shape, batch_axis=0)
            for shape in ([rows, *picture], [others, 3], [rows])
        ]
        time_major = [choose.choice([1, 2, 5, 40]), rows, choose.choice([1, 3])]
        added.append(kd.placeholder(dtype, time_major, batch_axis=1))
        self.fed += added
        self.pool += added
        self.watched = []

    def batch_size(self):
        low, high = self.choose.choice([(1, 9), (8, 20), (20, 70), (70, 400)])
        return self.choose.randint(low, high)

    def build(self):
        train, results = super().build()
        return train, [*results, *self.watched]

    def optimizer(self):
        options = self.choose.choice(
            [{}, {"global_clipnorm": 0.5}, {"clipnorm": 0.1}, {"weight_decay": 0.1}]
        )
        # The gradients stay in the slots, where no bit of them is rounded away.
        if self.chance(0.5):
            return kd.optimizers.Adam(0.01, **options)
        return kd.optimizers.SGD(0.05, momentum=0.5, **options)

    def op_wide_dense(self, x):
        if x.ndim and x.shape[-1] <= 100:
            units = self.choose.choice([1, 8, 17, 33, 70])
            return kd.tanh(x @ self.weight(x.shape[-1], units) + self.weight(units))

    def op_weight_used_again(self, x):
        if x.ndim and x.shape[-1] <= 100:
            w, b = self.weight(x.shape[-1], x.shape[-1]), self.weight(x.shape[-1])
            again = kd.transpose(w) if self.chance(0.3) else w
            return kd.tanh(kd.tanh(x @ w + b) @ again + b)

    def op_both_batches(self, x):
        w = self.weight(3, self.choose.randint(1, 4))
        mine, theirs = self.pool[0] @ w, kd.tanh(self.other @ w)
        if self.chance(0.5):
            return mine * kd.reduce_mean(theirs, 0)
        return mine @ kd.transpose(theirs) if self.chance(0.5) else theirs @ kd.transpose(mine)

    def op_convolve(self, x):
        x = x if x.ndim == 4 and x.shape[3] <= 32 else self.images
        window = [self.choose.choice([1, 2, 3, 5]) for _ in range(2)]
        kernel = self.weight(*window, x.shape[3], self.choose.choice([x.shape[3], 2, 16]))
        strides, dilations = self.choose.choice([(1, 1), (1, 1), (2, 1), (1, 2)])
        features = kd.ops.conv2d(x, kernel, strides, "SAME", dilations=dilations)
        return kd.tanh(features / math.prod(window))

    def op_convolve_in_groups(self, x):
        x = x if x.ndim == 4 and x.shape[3] <= 32 else self.images
        kernel = self.weight(3, 2, 1, x.shape[3] * self.choose.randint(1, 2))
        return kd.ops.conv2d(x, kernel, self.choose.randint(1, 2), "SAME") / 6

    def op_pool(self, x):
        pool = self.choose.choice([kd.ops.max_pool, kd.ops.avg_pool])
        return pool(x if x.ndim == 4 else self.images, 2, self.choose.choice([1, 2]), "SAME")

    def op_multiply_all(self, x):
        if x.ndim:
            axis = self.axis(x)
            return kd.reduce_prod(1 + kd.tanh(x) / x.shape[axis], axis)

    def op_sum_ahead_of_the_batch(self, x):
        """A rank with one row then sums a column, where the others sum a matrix."""
        scales = self.weight(self.choose.choice([5, 40, 100]), 1)
        return kd.reduce_mean(kd.sin(scales * self.column), 0)

    def op_long_sum(self, x):
        """Long enough for vector lanes and for several parts, on either side of the batch."""
        length = self.choose.choice([33, 64, 300, 1024])
        if math.prod(x.shape) * length <= 4 * self.most_elements:
            at = self.choose.randint(0, x.ndim)
            scales = self.weight(length, *[1] * (x.ndim - at))
            terms = kd.sin(kd.expand_dims(x, at) * scales)
            beside = [axis for axis in range(terms.ndim) if axis != at and self.chance(0.3)]
            return kd.reduce_mean(terms, [at, *beside])

    def op_loop(self, x):
        if x.ndim >= 2 and x.shape[-1] <= 100:
            steps = kd.transpose(x, [1, 0, 2]) if x.ndim == 3 and self.chance(0.5) else x
            if steps.ndim >= 3 and steps.shape[0] <= 6:
                w, b = self.weight(x.shape[-1], x.shape[-1]), self.weight(x.shape[-1])

                def step(elements, states):
                    new = [kd.tanh(elements[0] + states[0] @ w + b)]
                    return new, new

                return scan(step, [steps], [steps[0] * 0.5], self.chance(0.3))[0][0]

    def op_stack_of_weights(self, x):
        if x.ndim >= 3 and x.shape[-1] <= 100:
            stack = [n if n <= 6 and self.chance(0.5) else 1 for n in x.shape[:-2]]
            return kd.tanh(x @ self.weight(*stack, x.shape[-1], self.choose.randint(1, 3)))

    def op_weight_first(self, x):
        if x.ndim >= 2:
            return kd.tanh(self.weight(self.choose.randint(1, 3), x.shape[-2]) @ x / x.shape[-2])

    def op_penalize_gradient(self, x):
        if x.ndim and x.shape[-1] <= 100:
            w = self.weight(x.shape[-1], 2)
            (gradient,) = kd.gradients(kd.reduce_mean(kd.sin(x @ w)), self.choose.choice([x, w]))
            return kd.tanh(gradient)

    def op_pad_or_tile(self, x):
        if x.ndim:
            at = self.axis(x) % x.ndim
            if self.chance(0.5):
                return kd.tile(x, [1 + (axis == at) for axis in range(x.ndim)])
            return kd.pad(x, [(int(axis == at), 0) for axis in range(x.ndim)])

    def op_softmax(self, x):
        if x.ndim:
            return kd.activations.softmax(x, self.axis(x))

    def op_look_up_by_position(self, x):
        if x.ndim:
            at = self.axis(x)
            ids = kd.argmax(x + self.numbers.uniform(-0.1, 0.1, x.shape), at)
            self.watched.append(kd.reduce_sum(ids, self.axis(ids) if ids.ndim else None))
            return kd.gather(self.weight(x.shape[at], *[3] * self.choose.randint(0, 1)), ids)

    def op_sum_in_float64(self, x):
        if x.ndim:
            wide = kd.cast(x, "float64")
            self.watched.append(total := kd.reduce_mean(kd.sin(wide), self.axis(x), True))
            return kd.cast(wide - total, self.dtype)

    def op_signed_zeros(self, x):
        extreme = self.choose.choice([kd.reduce_max, kd.reduce_min])
        zeros = x * kd.reduce_mean(self.other * 0)
        self.watched.append(extreme(zeros, self.axis(x) if x.ndim else None))
        self.watched.append(kd.reduce_sum(-kd.abs(zeros), 0 if x.ndim else None))

    def op_subnormal_sums(self, x):
        """The terms are just above the smallest normal number, and their signs differ."""
        if x.ndim:
            tiny = np.finfo(self.dtype).tiny
            terms = kd.sign(x) * (1 + kd.tanh(x * x)) * tiny
            self.watched.append(kd.reduce_sum(terms, self.axis(x)))
            if x.ndim == 2 and x.shape[1] <= 100:
                self.watched.append(kd.matmul(terms, kd.sign(self.like(x)), transpose_a=True))
