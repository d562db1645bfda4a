"""A physics-informed network solves Burgers' equation, with Adam and then L-BFGS.

    u_t + u u_x = (0.01 / π) u_xx,    u(x, 0) = -sin(π x),    u(±1, t) = 0

It is the problem of Raissi, Perdikaris and Karniadakis (2019). The network sees no solution, only
how far it is from meeting the equation at some points.

python examples/burgers_pinn.py
"""

import argparse

import numpy as np

import kelpdist as kd
from kelpdist import layers

VISCOSITY = 0.01 / np.pi


class Burgers(kd.Model):
    def __init__(self, width=20, depth=4):
        super().__init__()
        hidden = [layers.Dense(width, "tanh") for _ in range(depth)]
        self.network = kd.Sequential([*hidden, layers.Dense(1)])

    def call(self, points):
        x, t = points
        # In this form, any network meets the initial and the boundary conditions.
        free = self.network(kd.concat([x, 2 * t - 1], axis=1))
        return t * (1 - x * x) * free - kd.sin(np.pi * x)

    def train_step(self, points):
        x, t = points
        u = self([x, t])
        u_x, u_t = kd.gradients(u, [x, t])
        (u_xx,) = kd.gradients(u_x, [x])
        residual = u_t + u * u_x - VISCOSITY * u_xx
        # The points crowd at the shock, where the terms are huge, so each counts for less there.
        loss = kd.reduce_mean((0.01 + kd.abs(x)) * kd.square(residual))
        self.optimizer.minimize(loss, self.trainable_weights)
        return {"loss": loss}


def exact(x, t):
    """Cole and Hopf's solution, with its integrals by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(150)
    angle = np.pi * (x - np.sqrt(4 * VISCOSITY * t) * nodes)
    heat = weights * np.exp(-np.cos(angle) / (2 * np.pi * VISCOSITY))
    return -(np.sin(angle) * heat).sum(1, keepdims=True) / heat.sum(1, keepdims=True)


def relative_error(model):
    """On the paper's grid."""
    grid = np.meshgrid(np.linspace(-1, 1, 256), np.linspace(0, 0.99, 100))
    x, t = (each.reshape(-1, 1) for each in grid)
    u = exact(x, t)
    return np.linalg.norm(model.predict([x, t], batch_size=len(x)) - u) / np.linalg.norm(u)


def collocation_points(count):
    """A Fibonacci lattice, squeezed towards x = 0, where the shock forms."""
    number = np.arange(count)[:, None] + 0.5
    s, t = 2 * number / count - 1, number * 0.6180339887498949 % 1
    return [0.1 * s + 0.9 * s * s * s, t]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, default=2048)
    parser.add_argument("--adam-steps", type=int, default=2000)
    parser.add_argument("--epochs", type=int, default=40, help="of 100 L-BFGS iterations each")
    options = parser.parse_args()

    model, points = Burgers(), collocation_points(options.points)
    model.compile(kd.optimizers.Adam(0.005))
    model.fit(points, batch_size=256, steps_per_epoch=options.adam_steps, verbose=0)
    kd.print(f"after Adam: relative L2 error {relative_error(model):.5f}")

    model.compile(kd.optimizers.LBFGS(history_size=100, iterations_per_step=100))
    model.fit(points, epochs=options.epochs, verbose=2)
    kd.print(f"after L-BFGS: relative L2 error {relative_error(model):.5f}")
    kd.print(f"fingerprint of the weights: {kd.fingerprint(model.weights)}")


if __name__ == "__main__":
    main()
