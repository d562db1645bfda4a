"""Where data enters a model."""

from collections.abc import Iterable
from typing import Any

from kelpdist import ops
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.unsupported import refuse_input_options


def Input(
    shape: Iterable[int | None],
    dtype: DTypeLike = "float32",
    name: str | None = None,
    **unsupported: Any,
) -> Tensor:
    """A placeholder for batches of any size, of shape ``(None, *shape)``.

    Args:
        shape: The shape of one example, with ``None`` for a size that varies.
        dtype: The type of the elements.
        name: The placeholder's name; by default ``"input"``.
        **unsupported: Keras's arguments that have no counterpart, such as ``batch_size``. Unless it
            is ``None`` or ``False``, each raises an ``UnsupportedError`` that names an alternative.
    """
    refuse_input_options(Input, unsupported)
    return ops.placeholder(dtype, (None, *shapes.as_shape(shape)), name or "input")
