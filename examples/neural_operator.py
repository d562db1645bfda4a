"""A Fourier neural operator (Li et al., 2021) that solves the Allen-Cahn equation.

It learns the map from a periodic field to that field a while later. Its weights belong to
frequencies and not to grid points, so it also works on a finer grid than it was trained on.

python examples/neural_operator.py
mpirun -n 4 python examples/neural_operator.py
"""

import argparse

import numpy as np

import kelpdist as kd
from kelpdist import layers


def simulate(count, side, random, steps=40, dt=0.05):
    """Smooth random fields, and what u_t = u_xx / 100 + u_yy / 100 + u - u³ makes of them."""
    k_squared = np.fft.fftfreq(side, 1 / side)[:, None] ** 2 + np.arange(side // 2 + 1) ** 2
    noise = np.fft.rfft2(random.normal(size=(count, side, side)), norm="ortho")
    start = u = np.fft.irfft2(0.1 * noise * np.exp(-k_squared / 8), norm="forward")
    for _ in range(steps):
        u = np.fft.irfft2(np.fft.rfft2(u + dt * (u - u**3)) * np.exp(-dt * k_squared / 100))
    return start[..., None].astype("float32"), u[..., None].astype("float32")


class SpectralConv2D(layers.Layer):
    """Mixes the channels of each low frequency with a complex matrix of its own."""

    def __init__(self, modes, **options):
        super().__init__(**options)
        self.modes = modes

    def build(self, input_shape):
        shape = 2 * self.modes, self.modes, input_shape[-1], input_shape[-1]
        self.real = self.add_weight(shape, "glorot_uniform", name="real")
        self.imag = self.add_weight(shape, "glorot_uniform", name="imag")

    def call(self, x):
        def mix(spectrum, weights):
            return kd.einsum("bxyi,xyio->bxyo", spectrum, weights)

        a, b = kd.fft.rfftn(x, (1, 2), modes=self.modes)
        real, imag = mix(a, self.real) - mix(b, self.imag), mix(a, self.imag) + mix(b, self.real)
        return kd.fft.irfftn(real, imag, (1, 2), kd.shape(x)[1:3], modes=self.modes)


def build(width, modes, depth=4):
    fields = kd.Input([None, None, 1])  # Any grid that has the modes.
    x = layers.Dense(width)(fields)
    for _ in range(depth):
        x = kd.activations.gelu(SpectralConv2D(modes)(x) + layers.Dense(width)(x))
    return kd.Model(fields, layers.Dense(1)(x))


def relative_error(guess, truth):
    return np.linalg.norm(guess - truth) / np.linalg.norm(truth)


def main():
    parser = argparse.ArgumentParser(description="Train a neural operator on simulated fields.")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--fields", type=int, default=256, help="how many to train on")
    parser.add_argument("--side", type=int, default=32, help="of the training grid; 16 or more")
    parser.add_argument("--width", type=int, default=16)
    args = parser.parse_args()

    random = np.random.default_rng(0)
    starts, ends = simulate(args.fields, args.side, random)
    kd.print(
        f"taking the field to stay as it is: relative error {relative_error(starts, ends):.3f}"
    )

    model = build(args.width, modes=8)
    rate = kd.optimizers.schedules.CosineDecay(0.02, args.epochs * args.fields // 8)
    model.compile(kd.optimizers.Adam(rate), "mse")
    model.fit(starts, ends, batch_size=8, epochs=args.epochs)

    for side in (args.side, 2 * args.side):
        starts, ends = simulate(16, side, random)
        error = relative_error(model.predict(starts, verbose=0), ends)
        kd.print(f"new fields of {side} x {side} points: relative error {error:.3f}")


if __name__ == "__main__":
    main()
