"""A table of vectors, looked up by id."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer
from kelpdist.nn import initializers
from kelpdist.nn.initializers import InitializerLike
from kelpdist.nn.regularizers import RegularizerLike


class Embedding(Layer):
    """Looks up a vector for each id: ``embeddings[ids]``.

    It maps ids of shape ``(...)`` to ``(..., output_dim)``. The weight ``embeddings`` has the shape
    ``(input_dim, output_dim)``. Ids that are floats are cast to integers. An id outside
    ``range(input_dim)`` raises ``OutOfRangeError`` on all ranks, before any variable changes.

    Args:
        input_dim: The number of ids, and so of the table's rows.
        output_dim: The size of a vector.
        embeddings_initializer: Makes the first value of ``embeddings``.
        embeddings_regularizer: A penalty on ``embeddings``.
        partitioned: Whether to spread the rows, and the optimizer's slots for them, cyclically over
            the ranks. All ranks must then evaluate, read and save the table together. Initial
            values are drawn a block of rows at a time, of which a rank keeps its own, so the
            initializer must be a uniform, normal, constant or variance-scaling one.
        **options: The arguments of ``Layer``, such as ``name``.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: InitializerLike = "uniform",
        embeddings_regularizer: RegularizerLike = None,
        *,
        partitioned: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.input_dim = checks.whole_number("input_dim", input_dim)
        self.output_dim = checks.whole_number("output_dim", output_dim)
        self.embeddings_initializer = initializers.get(embeddings_initializer)
        self.embeddings_regularizer = embeddings_regularizer
        self.partitioned = bool(partitioned)

    def build(self, input_shape: Shape) -> None:
        self.embeddings = self.add_weight(
            (self.input_dim, self.output_dim),
            self.embeddings_initializer,
            regularizer=self.embeddings_regularizer,
            name="embeddings",
            partitioned=self.partitioned,
        )

    def call(self, ids: Tensor) -> Tensor:
        self.check_input(ids, getattr(ids, "shape", ()))
        # As in Keras, where an Input is a float unless it says otherwise.
        return ops.gather(self.embeddings, ops.cast(ids, "int64"), name="lookup")
