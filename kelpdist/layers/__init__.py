"""Layers, with Keras's names, arguments and weight layouts. They know nothing of ranks."""

from kelpdist.layers.activation import Activation
from kelpdist.layers.dense import Dense
from kelpdist.layers.layer import Layer
from kelpdist.layers.regularization import Dropout, GaussianNoise

__all__ = ["Activation", "Dense", "Dropout", "GaussianNoise", "Layer"]
