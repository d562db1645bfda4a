"""What the train command needs to know of a built-in model."""

from collections.abc import Callable
from typing import NamedTuple

from kelpdist.graph.shapes import Dims
from kelpdist.nn.losses import Loss
from kelpdist.training.model import Model


class Blueprint(NamedTuple):
    description: str
    # From the shape of one example and the number of classes.
    build: Callable[[Dims, int], Model]
    loss: Callable[[], Loss]
    # An autoencoder is trained on its inputs, and a classifier on their labels.
    reconstructs: bool
    takes_images: bool = False
