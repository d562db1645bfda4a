"""Penalties on weights, with Keras's names.

A layer's ``*_regularizer`` is a regularizer, its name (see ``get``), or any function from a weight
to a scalar. ``fit`` adds the penalties of trainable weights to the loss; with a session, add
``layer.losses`` yourself. A penalty counts once, on any number of ranks.
"""

from collections.abc import Callable
from typing import TypeAlias

from kelpdist import checks, ops
from kelpdist.graph.tensor import Tensor, TensorLike

__all__ = ["L1", "L1L2", "L2", "get"]

Regularizer: TypeAlias = Callable[[Tensor], Tensor]
# A name, a function of one weight, the class of one, or None for no penalty.
RegularizerLike: TypeAlias = str | Regularizer | type | None


class L1L2:
    """The penalty ``l1 * sum(abs(w)) + l2 * sum(w²)``.

    Args:
        l1: The factor on the absolute values.
        l2: The factor on the squares.
    """

    def __init__(self, l1: float = 0.0, l2: float = 0.0) -> None:
        self.l1, self.l2 = checks.non_negative("l1", l1), checks.non_negative("l2", l2)

    def __call__(self, weight: TensorLike) -> Tensor:
        """The penalty, as a scalar.

        Args:
            weight: The tensor ``w``, of any shape.
        """
        weight = ops.convert_to_tensor(weight)
        terms = (self.l1, ops.abs), (self.l2, ops.square)
        sums = [factor * ops.reduce_sum(size(weight)) for factor, size in terms if factor]
        return ops.add_n(sums or [ops.constant(0, weight.dtype)], name="penalty")


class L1(L1L2):
    """The penalty ``l1 * sum(abs(w))``.

    Args:
        l1: The factor, at least 0.
    """

    def __init__(self, l1: float = 0.01) -> None:
        super().__init__(l1=l1)


class L2(L1L2):
    """The penalty ``l2 * sum(w²)``, with no factor of a half.

    Args:
        l2: The factor, at least 0.
    """

    def __init__(self, l2: float = 0.01) -> None:
        super().__init__(l2=l2)


_BY_NAME: dict[str, Callable[[], L1L2]] = {"l1": L1, "l2": L2, "l1_l2": lambda: L1L2(0.01, 0.01)}


def get(identifier: RegularizerLike) -> Regularizer | None:
    """The regularizer that a layer's ``*_regularizer`` argument stands for.

    Args:
        identifier: ``"l1"``, ``"l2"`` or ``"l1_l2"``, each with factors of 0.01; or a class, which
            is made with default arguments. A function of one weight, or ``None`` for no penalty,
            is returned as it is.
    """
    if isinstance(identifier, type):
        identifier = identifier()
    if identifier is None or callable(identifier):
        return identifier
    return checks.one_of("regularizer", identifier, _BY_NAME)()
