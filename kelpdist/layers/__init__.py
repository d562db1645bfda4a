"""Layers, with Keras's names, arguments and weight layouts. They know nothing of ranks."""

from kelpdist.layers.activation import ELU, Activation, LeakyReLU, ReLU, Softmax, Swish
from kelpdist.layers.attention import GroupQueryAttention, MultiHeadAttention
from kelpdist.layers.augmentation import RandomCrop, RandomFlip
from kelpdist.layers.bidirectional import Bidirectional
from kelpdist.layers.convolution import Conv1D, Conv2D, Conv2DTranspose
from kelpdist.layers.dense import Dense, MaskedDense
from kelpdist.layers.embedding import Embedding
from kelpdist.layers.input import Input
from kelpdist.layers.key_value_cache import KeyValueCache
from kelpdist.layers.layer import Layer
from kelpdist.layers.merging import (
    Add,
    Average,
    Concatenate,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
    add,
    average,
    concatenate,
    maximum,
    minimum,
    multiply,
    subtract,
)
from kelpdist.layers.normalization import (
    BatchNormalization,
    GroupNormalization,
    LayerNormalization,
    LocalResponseNormalization,
    RMSNormalization,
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
from kelpdist.layers.preprocessing import Normalization, Rescaling
from kelpdist.layers.recurrent import GRU, LSTM, SimpleRNN
from kelpdist.layers.regularization import Dropout, GaussianNoise, StochasticDepth
from kelpdist.layers.reshaping import Flatten, Permute, RepeatVector, Reshape
from kelpdist.layers.resizing import UpSampling1D, UpSampling2D, ZeroPadding1D, ZeroPadding2D
from kelpdist.layers.rotary import RotaryEmbedding
from kelpdist.layers.wrappers import Lambda, TimeDistributed

# Keras's other spellings.
AvgPool1D, AvgPool2D = AveragePooling1D, AveragePooling2D
GlobalAvgPool1D, GlobalAvgPool2D = GlobalAveragePooling1D, GlobalAveragePooling2D
GlobalMaxPool1D, GlobalMaxPool2D = GlobalMaxPooling1D, GlobalMaxPooling2D
MaxPool1D, MaxPool2D = MaxPooling1D, MaxPooling2D
Convolution1D, Convolution2D = Conv1D, Conv2D

__all__ = [
    "ELU",
    "GRU",
    "LSTM",
    "Activation",
    "Add",
    "Average",
    "AveragePooling1D",
    "AveragePooling2D",
    "AvgPool1D",
    "AvgPool2D",
    "BatchNormalization",
    "Bidirectional",
    "Concatenate",
    "Conv1D",
    "Conv2D",
    "Conv2DTranspose",
    "Convolution1D",
    "Convolution2D",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "GaussianNoise",
    "GlobalAveragePooling1D",
    "GlobalAveragePooling2D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPooling1D",
    "GlobalMaxPooling2D",
    "GroupNormalization",
    "GroupQueryAttention",
    "Input",
    "KeyValueCache",
    "Lambda",
    "Layer",
    "LayerNormalization",
    "LeakyReLU",
    "LocalResponseNormalization",
    "MaskedDense",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPooling1D",
    "MaxPooling2D",
    "Maximum",
    "Minimum",
    "MultiHeadAttention",
    "Multiply",
    "Normalization",
    "Permute",
    "RMSNormalization",
    "RandomCrop",
    "RandomFlip",
    "ReLU",
    "RepeatVector",
    "Rescaling",
    "Reshape",
    "RotaryEmbedding",
    "SimpleRNN",
    "Softmax",
    "StochasticDepth",
    "Subtract",
    "Swish",
    "TimeDistributed",
    "UpSampling1D",
    "UpSampling2D",
    "ZeroPadding1D",
    "ZeroPadding2D",
    "add",
    "average",
    "concatenate",
    "maximum",
    "minimum",
    "multiply",
    "subtract",
]
