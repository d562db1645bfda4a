"""The table of optimizers. A row is checked against its oracles, on each device and on many ranks.

This file imports no framework, as the script that records Keras's results reads it too.
"""

from dataclasses import dataclass

import numpy as np

STEPS = 10


@dataclass(frozen=True, repr=False)
class Rule:
    """``kind(**options)``. ``torch`` and ``keras`` name the same rule there, with its options.

    ``keras=True`` stands for the same class and options.
    """

    name: str
    kind: str
    options: dict
    torch: tuple | None = None
    keras: tuple | bool = False

    def __repr__(self):
        return self.name

    def make(self, optimizers, **more):
        return getattr(optimizers, self.kind)(**self.options | more)

    def make_in_keras(self, optimizers):
        kind, options = (self.kind, self.options) if self.keras is True else self.keras
        return getattr(optimizers, kind)(**options)


# Where epsilon sits makes no difference if it is 0, and a large one shows where it does.
EXACT, LARGE = {"learning_rate": 0.05, "epsilon": 0.0}, {"learning_rate": 0.05, "epsilon": 0.1}
TORCH = {"lr": 0.05, "eps": 0.0}
FORGETFUL, TORCH_FORGETFUL = {"beta_1": 0.8, "beta_2": 0.5}, {"betas": (0.8, 0.5)}
HEAVY = {"lr": 0.01, "momentum": 0.9}
NESTEROV = {"momentum": 0.9, "nesterov": True}
CENTERED = {"rho": 0.8, "momentum": 0.5, "centered": True}
BOUNDED = {"learning_rate": 0.02, "final_learning_rate": 0.05, "gamma": 0.5, **FORGETFUL}
PLAIN_MUON = {"learning_rate": 0.05, "nesterov": False, "rms_rate": None, "ns_steps": 2}
PLAIN_MUON |= {"momentum": 0.5, "adam_lr_ratio": 0.25, "weight_decay": 0.3, "adam_weight_decay": 1}
OVERWRITING = {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 4}

# fmt: off
RULES = [
    Rule("sgd", "SGD", {}, ("SGD", {"lr": 0.01}), True),
    Rule("sgd with momentum", "SGD", {"momentum": 0.9}, ("SGD", HEAVY), True),
    Rule("sgd with nesterov", "SGD", NESTEROV, ("SGD", HEAVY | NESTEROV), True),
    Rule("sgd with decay", "SGD", {"momentum": 0.5, "weight_decay": 0.3}, keras=True),
    Rule("momentum", "Momentum", {}, ("SGD", HEAVY)),
    Rule("nesterov", "Nesterov", {}, ("SGD", HEAVY | NESTEROV), ("SGD", NESTEROV)),
    Rule("adagrad", "Adagrad", {}, keras=True),
    Rule("adagrad, exact", "Adagrad", EXACT,
         ("Adagrad", TORCH | {"initial_accumulator_value": 0.1})),
    Rule("adagrad, epsilon", "Adagrad", LARGE | {"initial_accumulator_value": 0.0}, keras=True),
    Rule("adadelta", "Adadelta", {}, ("Adadelta", {"lr": 0.001, "rho": 0.95, "eps": 1e-7}), True),
    Rule("adadelta, epsilon", "Adadelta", LARGE | {"rho": 0.8},
         ("Adadelta", {"lr": 0.05, "rho": 0.8, "eps": 0.1}), True),
    Rule("rmsprop", "RMSprop", {}, keras=True),
    Rule("rmsprop, exact", "RMSprop", EXACT, ("RMSprop", TORCH | {"alpha": 0.9})),
    Rule("centered rmsprop, exact", "RMSprop", EXACT | CENTERED,
         ("RMSprop", TORCH | {"alpha": 0.8, "momentum": 0.5, "centered": True})),
    Rule("centered rmsprop, epsilon", "RMSprop", LARGE | CENTERED, keras=True),
    Rule("adam", "Adam", {}, keras=True),
    Rule("adam, exact", "Adam", EXACT, ("Adam", TORCH)),
    Rule("adam, epsilon", "Adam", LARGE | FORGETFUL | {"amsgrad": True}, keras=True),
    Rule("adamw", "AdamW", {}, keras=True),
    Rule("adamw, exact", "AdamW", EXACT | {"weight_decay": 0.3},
         ("AdamW", TORCH | {"weight_decay": 0.3})),
    Rule("amsgrad", "AMSGrad", EXACT | FORGETFUL,
         ("Adam", TORCH | TORCH_FORGETFUL | {"amsgrad": True})),
    Rule("clipnorm", "SGD", {"clipnorm": 1.5}, keras=True),
    Rule("clipvalue", "RMSprop", {"clipvalue": 0.7, "weight_decay": 0.1}, keras=True),
    Rule("global_clipnorm", "SGD", {"global_clipnorm": 2.0}, keras=True),
    Rule("lion", "Lion", {}, keras=True),
    Rule("lion with decay", "Lion", {"learning_rate": 0.1, "weight_decay": 0.3, **FORGETFUL},
         keras=True),
    Rule("muon", "Muon", {}, keras=True),
    Rule("muon, plain", "Muon", PLAIN_MUON, keras=True),
    Rule("ema", "SGD", {"use_ema": True, "ema_momentum": 0.7}, keras=True),
    Rule("ema, overwriting", "Adam", LARGE | OVERWRITING, keras=True),
    Rule("adabound", "AdaBound", BOUNDED),
    Rule("amsbound", "AMSBound", BOUNDED),
]

# Those that Keras has too, by class and arguments.
SCHEDULES = {
    "exponential": ("ExponentialDecay", (0.1, 4, 0.5), {}),
    "staircase": ("ExponentialDecay", (0.1, 4, 0.5, True), {}),
    "piecewise": ("PiecewiseConstantDecay", ([2, 5], [0.1, 0.05, 0.01]), {}),
    "polynomial": ("PolynomialDecay", (0.1, 7), {}),
    "cycles": ("PolynomialDecay", (0.1, 3, 0.01, 0.5, True), {}),
    "cosine": ("CosineDecay", (0.1, 7, 0.2), {}),
    "warm cosine": ("CosineDecay", (0.01, 5), {"warmup_target": 0.1, "warmup_steps": 3}),
}
# fmt: on


def initial_weights():
    rng = np.random.default_rng(0)
    return [rng.normal(size=(3, 2)), rng.normal(size=2)]


def batches():
    """Seven rows each, for the loss ``sum((x @ w + b - y) ** 2) / 7``."""
    rng = np.random.default_rng(1)
    return [(rng.normal(size=(7, 3)), rng.normal(size=(7, 2))) for _ in range(STEPS)]


def gradients(w, b, x, y):
    slope = 2 * (x @ w + b - y) / 7
    return [x.T @ slope, slope.sum(0)]
