"""The table's least-squares problem, as a graph."""

import kelpdist as kd
from tests.cases import optimizers as table


class Problem:
    def __init__(self, dtype="float64"):
        self.x, self.y = kd.placeholder(dtype, [None, 3]), kd.placeholder(dtype, [None, 2])
        self.dtype, self.rows = dtype, kd.shape(self.x)[0]

    def model(self):
        """New weights, and their squared error in each row."""
        pairs = zip(table.initial_weights(), ("kernel", "bias"), strict=True)
        w, b = weights = [kd.Variable(each, name=name, dtype=self.dtype) for each, name in pairs]
        return weights, kd.reduce_sum(kd.square(self.x @ w + b - self.y), 1)

    def run(self, fetches, batches=None, device="numpy"):
        session = kd.Session(device=device, strict=True)
        for x, y in table.batches() if batches is None else batches:
            session.run(fetches, {self.x: x, self.y: y})


def values(variables):
    return [each.numpy() for each in variables]


def changes(weights):
    return [w.numpy() - start for w, start in zip(weights, table.initial_weights(), strict=True)]


def ten_steps(optimizer):
    problem = Problem()
    weights, errors = problem.model()
    problem.run(optimizer.minimize(kd.reduce_mean(errors)))
    optimizer.finalize_variable_values(weights)
    return changes(weights)
