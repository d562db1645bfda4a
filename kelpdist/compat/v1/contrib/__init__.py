"""``tf.contrib``."""

from kelpdist.compat.v1._arguments import missing_names
from kelpdist.compat.v1.contrib import layers

__all__ = ["layers"]
__getattr__ = missing_names(__name__)
