"""Dropout and noise. A row gets the same draw whichever rank holds it."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor
from kelpdist.ops.static import ShapeLike


def dropout(
    x: Any,
    rate: Any,
    noise_shape: ShapeLike | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability ``rate``, and scale the rest to keep the mean.

    One draw is made for each element of ``noise_shape``, which broadcasts against ``x`` and in
    which ``None`` stands for the size that ``x`` has there.
    """
    x = ops.convert_to_tensor(x)
    if isinstance(rate, Tensor):
        rate = ops.ensure_shape(rate, ())
    elif checks.fraction("The dropout rate", rate) == 0:
        return ops.named(x, name)
    # Drawn in float32 whatever the type of x, so that both precisions drop the same elements.
    draws = ops.random_uniform(_noise_shape(x, noise_shape), seed=seed)
    kept = draws >= ops.cast(rate, "float32")
    return ops.where(kept, x * (1 / (1 - ops.cast(rate, x.dtype))), 0, name or "dropout")


def _noise_shape(x: Tensor, wanted: ShapeLike | None) -> ShapeLike:
    if not isinstance(wanted, (list, tuple)):
        return ops.shape(x) if wanted is None else wanted
    sizes = enumerate(wanted, -len(wanted))
    return [ops.shape(x)[axis] if size is None else size for axis, size in sizes]
