"""``tf.contrib.rnn``."""

from kelpdist.compat.v1._arguments import missing_names
from kelpdist.compat.v1._cell_wrappers import DropoutWrapper, MultiRNNCell, ResidualWrapper
from kelpdist.compat.v1._cells import (
    BasicLSTMCell,
    BasicRNNCell,
    GRUCell,
    LSTMCell,
    LSTMStateTuple,
    RNNCell,
)
from kelpdist.compat.v1._rnn import static_bidirectional_rnn, static_rnn

# fmt: off
__all__ = [
    "BasicLSTMCell", "BasicRNNCell", "DropoutWrapper", "GRUCell", "LSTMCell", "LSTMStateTuple",
    "MultiRNNCell", "RNNCell", "ResidualWrapper", "static_bidirectional_rnn", "static_rnn",
]
# fmt: on
__getattr__ = missing_names(__name__)
