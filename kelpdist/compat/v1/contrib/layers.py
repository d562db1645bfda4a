"""``tf.contrib.layers``."""

from typing import Any

from kelpdist.compat.v1 import initializers
from kelpdist.compat.v1._arguments import missing_names
from kelpdist.graph.dtypes import FLOAT32

__all__ = ["xavier_initializer"]
__getattr__ = missing_names(__name__)


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: Any = FLOAT32
) -> initializers.Initializer:
    return (initializers.glorot_uniform if uniform else initializers.glorot_normal)(seed, dtype)
