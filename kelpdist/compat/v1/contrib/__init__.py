"""``tf.contrib``."""

from kelpdist.compat.v1._arguments import missing_names
from kelpdist.compat.v1.contrib import layers, opt, rnn

__all__ = ["layers", "opt", "rnn"]
__getattr__ = missing_names(__name__)
