"""The converters, one file a family. Importing this package fills their table."""

from kelpdist.onnx.importing.operators import (
    activations,
    arithmetic,
    attention,
    convolution,
    gathering,
    linalg,
    logic,
    losses,
    normalization,
    pooling,
    recurrent,
    reductions,
    resizing,
    shaping,
    slicing,
    sources,
)

__all__ = [
    "activations",
    "arithmetic",
    "attention",
    "convolution",
    "gathering",
    "linalg",
    "logic",
    "losses",
    "normalization",
    "pooling",
    "recurrent",
    "reductions",
    "resizing",
    "shaping",
    "slicing",
    "sources",
]
