"""Layers, with Keras's names, arguments and weight layouts. They know nothing of ranks."""

from kelpdist.layers.activation import Activation
from kelpdist.layers.dense import Dense
from kelpdist.layers.layer import Layer
from kelpdist.layers.merging import Add, Concatenate, Maximum, Multiply
from kelpdist.layers.normalization import LayerNormalization
from kelpdist.layers.regularization import Dropout, GaussianNoise
from kelpdist.layers.reshaping import Flatten, Reshape

__all__ = [
    "Activation",
    "Add",
    "Concatenate",
    "Dense",
    "Dropout",
    "Flatten",
    "GaussianNoise",
    "Layer",
    "LayerNormalization",
    "Maximum",
    "Multiply",
    "Reshape",
]
