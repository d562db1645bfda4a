"""The ops behind moving averages. What they do to variables is tested with BatchNormalization."""

import numpy as np

import kelpdist as kd
from kelpdist.ops.averages import is_learning, track_average
from tests.support.op_table import Row, batch


def centered(x):
    average = kd.Variable(np.zeros(3, x.dtype), trainable=False)
    return x - track_average(kd.reduce_mean(x, 0), average, 0.9, is_learning(average))


ROWS = [Row("track_average", centered, lambda x: x - x.mean(0), batch(3))]
