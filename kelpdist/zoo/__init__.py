"""The built-in models of the train command."""

from kelpdist.zoo import autoencoders, classifiers
from kelpdist.zoo.blueprint import Blueprint

MODELS: dict[str, Blueprint] = {**autoencoders.MODELS, **classifiers.MODELS}
