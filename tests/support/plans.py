"""Looks at the plans that the compiler makes, without a session or any other rank."""

import numpy as np

import kelpdist as kd
from kelpdist.compiler.pipeline import compile_step
from kelpdist.compiler.plan import Call
from kelpdist.compiler.target import Target
from kelpdist.runtime.request import Request


def plan_of(fetches, feeds, rank=0, size=1, alike=True):
    request = Request(kd.get_default_graph(), fetches, list(feeds))
    values = [np.asarray(feeds[slot.key], slot.target.dtype) for slot in request.slots]
    return compile_step(request.step_for(values), Target(rank, [0] * size, alike)).plan


def last_plan_of(session):
    """The plan as the device ran it."""
    *_, entry = session._plans.entries._entries.values()
    return (entry.alone or entry.distributed[True]).plan


def calls_of(plan, name):
    return [s for s in plan.steps if isinstance(s, Call) and s.node.primitive.name == name]


def collectives_of(plan):
    """The all-reduces of one phase run at the same time, so they count as one."""
    return [
        kind for x in plan.phases for kind in dict.fromkeys(each.kind for each in x.collectives)
    ]


class Classifier:
    """Two dense layers under Adam. ``between`` is applied to the hidden values."""

    def __init__(self, between=lambda x: x, features=20, hidden=30, classes=5):
        rng = np.random.default_rng(0)
        shapes = (features, hidden), (hidden,), (hidden, classes), (classes,)
        self.weights = [kd.Variable(rng.normal(0, 0.1, s), dtype="float32") for s in shapes]
        w1, b1, w2, b2 = self.weights
        self.x, self.y = (
            kd.placeholder("float32", [None, features]),
            kd.placeholder("int64", [None]),
        )
        self.logits = between(kd.ops.softplus(self.x @ w1 + b1)) @ w2 + b2
        self.loss = kd.reduce_mean(kd.losses.softmax_cross_entropy(self.y, self.logits))
        self.loss += 0.01 * kd.reduce_sum(w1 * w1)
        right = kd.equal(kd.argmax(self.logits, 1), self.y)
        self.optimizer = kd.optimizers.Adam()
        self.train = self.optimizer.minimize(self.loss)
        self.step = [self.train, self.loss, kd.reduce_mean(kd.cast(right, "float32"))]

    def feeds(self, rows):
        x = np.random.default_rng(rows).random((rows, self.x.shape[1]), np.float32)
        return {self.x: x, self.y: np.arange(rows) % self.logits.shape[1]}
