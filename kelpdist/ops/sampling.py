"""Draws distinct classes by Zipf's law, for losses that look at only a sample of all classes."""

import numpy as np

from kelpdist.graph import portable_math
from kelpdist.graph.dtypes import FLOAT64, Array
from kelpdist.graph.primitive import Primitive
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.random import random_key_p, uniform_at_p


def _draw_distinct(key: Array, count: int, classes: int) -> Array:
    assert uniform_at_p.compute is not None
    tries, span = 2 * count, portable_math.log1p(classes)
    while True:
        uniform = uniform_at_p.compute(key, np.arange(tries), FLOAT64)
        drawn = np.minimum(portable_math.expm1(uniform * span).astype(np.int64), classes - 1)
        firsts = np.sort(np.unique(drawn, return_index=True)[1])[:count]
        if len(firsts) == count:
            return np.append(drawn[firsts], firsts[-1] + 1)
        tries *= 2


log_uniform_p = Primitive(
    "log_uniform_classes", shape=lambda key, count, classes: (count + 1,), compute=_draw_distinct
)


def log_uniform_classes(count: int, classes: int, seed: int | None) -> tuple[Tensor, Tensor]:
    """``count`` distinct classes, and how many draws it took to find them.

    A draw is the class ``c`` with the probability ``log((c + 2) / (c + 1)) / log(classes + 1)``.
    """
    drawn = log_uniform_p(random_key_p(seed=seed, draw=0), count=count, classes=classes)
    return drawn[:count], drawn[count]
