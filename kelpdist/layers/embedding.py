"""A table of vectors, looked up by id."""

from typing import Any

from kelpdist import checks, ops
from kelpdist.graph.shapes import Shape
from kelpdist.graph.tensor import Tensor
from kelpdist.layers.layer import Layer
from kelpdist.nn import initializers


class Embedding(Layer):
    """From ids of any shape to (..., output_dim). An id outside ``range(input_dim)`` is an error.

    The table has the shape (input_dim, output_dim). A ``partitioned`` one is spread over the
    ranks, with its optimizer's state; they must then all evaluate, read and save it together.
    """

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        embeddings_regularizer: Any = None,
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
