"""What the train command needs to know of a model."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Layer
from kelpdist.nn.losses import Loss
from kelpdist.training.model import Model

Widths: TypeAlias = tuple[int, ...]
Chain: TypeAlias = list[Tensor | Layer]


class Blueprint(NamedTuple):
    description: str
    # From the shape of one example, the number of outputs, and the widths of the hidden layers.
    make: Callable[[Dims, int, Widths], Model]
    hidden: Widths
    loss: Callable[[], Loss]
    # The layer whose output is an example's code.
    code: str
    # An autoencoder is trained on its inputs, and any other model on their targets.
    reconstructs: bool
    takes_images: bool = False
    needs_values_from_0_to_1: bool = False

    def build(self, shape: Dims, outputs: int, hidden: Widths | None = None) -> Model:
        return self.make(shape, outputs, hidden or self.hidden)


def named(name: str, widths: Widths) -> list[tuple[str, int]]:
    """The last layer has the plain name, and those before it are numbered."""
    return [(name if n == len(widths) else f"{name}_{n}", size) for n, size in enumerate(widths, 1)]
