"""Where data enters a model."""

from collections.abc import Iterable

from kelpdist import ops
from kelpdist.graph import shapes
from kelpdist.graph.dtypes import DTypeLike
from kelpdist.graph.tensor import Tensor


def Input(
    shape: Iterable[int | None], dtype: DTypeLike = "float32", name: str | None = None
) -> Tensor:
    """A placeholder for batches of any size, of shape ``(None, *shape)``.

    Args:
        shape: The shape of one example, with ``None`` for a size that varies.
        dtype: The type of the elements.
        name: The placeholder's name; by default ``"input"``.
    """
    return ops.placeholder(dtype, (None, *shapes.as_shape(shape)), name or "input")
