"""Classifiers. Their outputs are logits."""

from kelpdist import layers
from kelpdist.graph.shapes import Dims
from kelpdist.nn import losses
from kelpdist.training.model import Input, Model
from kelpdist.training.sequential import Sequential
from kelpdist.zoo.blueprint import Blueprint


def _cross_entropy() -> losses.Loss:
    return losses.SparseCategoricalCrossentropy(from_logits=True)


def _mlp(shape: Dims, classes: int) -> Model:
    hidden, logits = layers.Dense(800, "relu", name="hidden"), layers.Dense(classes, name="logits")
    return Sequential([Input(shape), hidden, logits], name="mlp")


MODELS = {
    "mlp": Blueprint("a classifier with 800 ReLU units", _mlp, _cross_entropy, reconstructs=False),
}
