"""A small diffusion model learns to draw points from eight clusters on a ring.

`train_step` adds noise to each point and lets the network name it (Ho et al. 2020). Samples come
from the moving average of the weights, by the deterministic steps of DDIM (Song et al. 2021).

python examples/diffusion.py
"""

import argparse

import numpy as np

import kelpdist as kd
from kelpdist import layers

CENTRES = np.array([[2, 0], [1.5, 1.5], [0, 2], [-1.5, 1.5]])
CENTRES, SPREAD = np.concatenate([CENTRES, -CENTRES]), 0.1


def rates(time):
    """The shares of signal and noise, from clean at time 0 to nearly pure noise at 1."""
    angle = 0.02 + 1.5 * time
    return kd.cos(angle), kd.sin(angle)


class Diffusion(kd.Model):
    def __init__(self, width):
        super().__init__()
        hidden = [layers.Dense(width, "swish") for _ in range(3)]
        self.network = kd.Sequential([*hidden, layers.Dense(2)])
        self.loss_tracker = kd.metrics.Mean("loss")

    def denoise(self, noisy, time):
        """Estimates of the clean point and of the noise. The network predicts their velocity."""
        signal, noise = rates(time)
        velocity = self.network(kd.concat([noisy, signal, noise], axis=1))
        return signal * noisy - noise * velocity, noise * noisy + signal * velocity

    def train_step(self, clean):
        # Each rank draws just its own rows of these, and they are those of one process.
        time, drawn = kd.random_uniform([kd.shape(clean)[0], 1]), kd.random_normal(kd.shape(clean))
        signal, noise = rates(time)
        point, named = self.denoise(signal * clean + noise * drawn, time)
        errors = kd.square(point - clean) + kd.square(named - drawn)
        self.optimizer.minimize(kd.reduce_mean(errors), self.trainable_weights)
        self.loss_tracker.update_state(errors)
        return {"loss": self.loss_tracker.result()}

    def call(self, noisy, steps=25):
        """From pure noise to samples."""

        def step(noisy, time):
            point, named = self.denoise(noisy, time + kd.zeros_like(noisy[:, :1]))
            signal, noise = rates(time - 1 / steps)
            return signal * point + noise * named

        return kd.scan(step, kd.constant(np.arange(steps, 0, -1) / steps, "float32"), noisy)[-1]


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--width", type=int, default=64)
options = parser.parse_args()

random = np.random.default_rng(0)
points = CENTRES[random.integers(8, size=25600)] + SPREAD * random.uniform(-1, 1, (25600, 2))

model = Diffusion(options.width)
model.compile(kd.optimizers.Adam(0.01, use_ema=True, ema_momentum=0.99))
model.fit(points, batch_size=256, epochs=options.epochs, verbose=2)  # It ends with the averages.

samples = model.predict(random.normal(size=(2000, 2)), batch_size=2000)
distances = np.linalg.norm(samples[:, None] - CENTRES, axis=2)
kd.print(f"share of samples near a cluster: {np.mean(distances.min(1) < 3 * SPREAD):.3f}")
kd.print("samples in each cluster:", *np.bincount(distances.argmin(1), minlength=8))
