"""``tf.contrib.layers``."""

from kelpdist.compat.v1 import initializers
from kelpdist.compat.v1._arguments import missing_names
from kelpdist.graph.dtypes import FLOAT32, DTypeLike

__all__ = ["xavier_initializer"]
__getattr__ = missing_names(__name__)


def xavier_initializer(
    uniform: bool = True, seed: int | None = None, dtype: DTypeLike = FLOAT32
) -> initializers.Initializer:
    return (initializers.glorot_uniform if uniform else initializers.glorot_normal)(seed, dtype)
