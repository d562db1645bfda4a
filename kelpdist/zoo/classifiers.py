"""Classifiers. Their outputs are logits; under a squared error they serve as regressors."""

from kelpdist import layers
from kelpdist.graph.shapes import Dims
from kelpdist.graph.tensor import Tensor
from kelpdist.layers import Input
from kelpdist.nn import losses
from kelpdist.nn.activations import relu
from kelpdist.training.model import Model
from kelpdist.training.sequential import Sequential
from kelpdist.zoo.blueprint import Blueprint, Chain, Widths, named


def _cross_entropy() -> losses.Loss:
    return losses.SparseCategoricalCrossentropy(from_logits=True)


def _dense(hidden: Widths) -> list[layers.Layer]:
    return [layers.Dense(size, "relu", name=name) for name, size in named("hidden", hidden)]


def _mlp(shape: Dims, classes: int, hidden: Widths) -> Model:
    chain: Chain = [Input(shape), *_dense(hidden), layers.Dense(classes, name="logits")]
    return Sequential(chain, name="mlp")


def _cnn(shape: Dims, classes: int, hidden: Widths) -> Model:
    chain: Chain = [
        Input(shape),
        layers.Conv2D(32, 5, padding="same", activation="relu", name="conv_1"),
        layers.MaxPooling2D(2, name="pool_1"),
        layers.Conv2D(64, 5, padding="same", activation="relu", name="conv_2"),
        layers.MaxPooling2D(2, name="pool_2"),
        layers.Flatten(name="flatten"),
        *_dense(hidden),
        layers.Dropout(0.5, name="dropout"),
        layers.Dense(classes, name="logits"),
    ]
    return Sequential(chain, name="cnn")


def _normalized_convolution(x: Tensor, filters: int, size: int, stride: int, name: str) -> Tensor:
    convolution = layers.Conv2D(
        filters, size, stride, "same", use_bias=False, kernel_initializer="he_normal", name=name
    )
    # With the default momentum, the averages would lag behind for the first hundreds of steps.
    return layers.BatchNormalization(momentum=0.9, name=f"{name}_norm")(convolution(x))


def _residual_block(x: Tensor, filters: int, name: str) -> Tensor:
    """A block that adds channels halves the picture, and projects its shortcut to match."""
    stride = 1 if x.sizes[-1] == filters else 2
    y = relu(_normalized_convolution(x, filters, 3, stride, f"{name}_first"))
    y = _normalized_convolution(y, filters, 3, 1, f"{name}_second")
    if stride > 1:
        x = _normalized_convolution(x, filters, 1, stride, f"{name}_shortcut")
    return relu(x + y)


def _resnet(shape: Dims, classes: int, hidden: Widths) -> Model:
    """ResNet-20 (He et al. 2016). It ends in a global average, so any picture size will do."""
    pictures = Input(shape)
    x = relu(_normalized_convolution(pictures, hidden[0], 3, 1, "stem"))
    for number, filters in enumerate((width for width in hidden for _ in range(3)), 1):
        x = _residual_block(x, filters, f"block_{number}")
    features = layers.GlobalAveragePooling2D(name="pool")(x)
    return Model(pictures, layers.Dense(classes, name="logits")(features), name="resnet")


MODELS = {
    "mlp": Blueprint(
        "ReLU layers, to classify or regress",
        _mlp,
        (800,),
        _cross_entropy,
        "hidden",
        reconstructs=False,
    ),
    "cnn": Blueprint(
        "two convolutions, a ReLU layer and dropout, for pictures",
        _cnn,
        (1024,),
        _cross_entropy,
        "hidden",
        reconstructs=False,
        takes_images=True,
    ),
    "resnet": Blueprint(
        "a residual network of 20 layers, with batch normalization",
        _resnet,
        (16, 32, 64),
        _cross_entropy,
        "pool",
        reconstructs=False,
        takes_images=True,
    ),
}
