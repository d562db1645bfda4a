"""Dropout and noise. A row gets the same draw whichever rank holds it."""

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor, TensorLike
from kelpdist.ops.static import ShapeLike


def dropout(
    x: TensorLike,
    rate: float | Tensor,
    noise_shape: ShapeLike | None = None,
    seed: int | None = None,
    name: str | None = None,
) -> Tensor:
    """Zero each element with probability ``rate``, and divide the others by ``1 - rate``.

    It drops elements in every run, whereas ``layers.Dropout`` does so only in training. A row gets
    the same draw on any number of ranks.

    Args:
        x: A float tensor.
        rate: A number in ``[0, 1)``, or a scalar tensor, which can be fed 0 for inference.
        noise_shape: The shape of the random mask, which broadcasts against ``x``. ``None`` in it
            stands for the size that ``x`` has there. By default each element has its own draw.
        seed: The seed of the draws. Without one, they follow from ``kd.set_seed``.
        name: The op's name.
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
