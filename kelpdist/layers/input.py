"""Where data enters a model."""

from collections.abc import Iterable
from typing import Any

from kelpdist import ops
from kelpdist.graph import shapes
from kelpdist.graph.tensor import Tensor


def Input(shape: Iterable[int | None], dtype: Any = "float32", name: str | None = None) -> Tensor:
    """A placeholder for batches of examples that each have this ``shape``."""
    return ops.placeholder(dtype, (None, *shapes.as_shape(shape)), name or "input")
