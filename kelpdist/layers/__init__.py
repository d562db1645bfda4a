"""Layers, with Keras's names, arguments and weight layouts. They know nothing of ranks."""

from kelpdist.layers.activation import ELU, Activation, LeakyReLU, ReLU, Softmax, Swish
from kelpdist.layers.attention import MultiHeadAttention
from kelpdist.layers.bidirectional import Bidirectional
from kelpdist.layers.convolution import Conv1D, Conv2D, Conv2DTranspose
from kelpdist.layers.dense import Dense, MaskedDense
from kelpdist.layers.embedding import Embedding
from kelpdist.layers.input import Input
from kelpdist.layers.key_value_cache import KeyValueCache
from kelpdist.layers.layer import Layer
from kelpdist.layers.merging import Add, Concatenate, Maximum, Multiply
from kelpdist.layers.normalization import (
    BatchNormalization,
    LayerNormalization,
    LocalResponseNormalization,
)
from kelpdist.layers.pooling import (
    AveragePooling1D,
    AveragePooling2D,
    GlobalAveragePooling1D,
    GlobalAveragePooling2D,
    GlobalMaxPooling1D,
    GlobalMaxPooling2D,
    MaxPooling1D,
    MaxPooling2D,
)
from kelpdist.layers.recurrent import GRU, LSTM, SimpleRNN
from kelpdist.layers.regularization import Dropout, GaussianNoise, StochasticDepth
from kelpdist.layers.reshaping import Flatten, Reshape
from kelpdist.layers.resizing import UpSampling1D, UpSampling2D, ZeroPadding1D, ZeroPadding2D

__all__ = [
    "ELU",
    "GRU",
    "LSTM",
    "Activation",
    "Add",
    "AveragePooling1D",
    "AveragePooling2D",
    "BatchNormalization",
    "Bidirectional",
    "Concatenate",
    "Conv1D",
    "Conv2D",
    "Conv2DTranspose",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GaussianNoise",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "Input",
    "KeyValueCache",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "LocalResponseNormalization",
    "MaskedDense",
    "MaxPooling1D",
    "MaxPooling2D",
    "Maximum",
    "MultiHeadAttention",
    "Multiply",
    "ReLU",
    "Reshape",
    "SimpleRNN",
    "Softmax",
    "StochasticDepth",
    "Swish",
    "UpSampling1D",
    "UpSampling2D",
    "ZeroPadding1D",
    "ZeroPadding2D",
]
