"""A small U-Net that marks the discs in noisy pictures of discs and squares.

python examples/unet.py
mpirun -n 4 python examples/unet.py
"""

import argparse

import numpy as np

import kelpdist as kd
from kelpdist import layers


def render(count, side, random):
    """Pictures with a disc and a square of the same brightness, and the discs' masks."""
    pixels = np.moveaxis(np.indices((side, side)), 0, -1)

    def shape(norm):
        centres = random.uniform(3, side - 4, (count, 1, 1, 2))
        distances = np.linalg.norm(pixels - centres, norm, axis=-1, keepdims=True)
        return distances < random.uniform(2.5, 4.5, (count, 1, 1, 1))

    discs, squares = shape(2), shape(np.inf)
    pictures = (discs | squares) + random.normal(0, 0.1, discs.shape)
    return pictures.astype("float32"), discs.astype("float32")


def block(x, filters):
    for _ in range(2):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.Activation("relu")(layers.BatchNormalization(momentum=0.8)(x))
    return x


def build(widths):
    pictures = x = kd.Input([None, None, 1])  # Any size that the pooling can halve.
    skipped = []
    for filters in widths[:-1]:
        skipped.append(block(x, filters))
        x = layers.MaxPooling2D(2)(skipped[-1])
    x = block(x, widths[-1])
    for filters in reversed(widths[:-1]):
        x = layers.Conv2DTranspose(filters, 2, strides=2)(x)
        x = block(layers.Concatenate()([x, skipped.pop()]), filters)
    return kd.Model(pictures, layers.Conv2D(1, 1)(x))


def main():
    parser = argparse.ArgumentParser(description="Train a U-Net on rendered shapes.")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--pictures", type=int, default=1024, help="how many to train on")
    args = parser.parse_args()

    random = np.random.default_rng(0)
    model = build([8, 16, 32])
    model.compile(kd.optimizers.Adam(0.01), kd.losses.BinaryCrossentropy(from_logits=True))
    model.fit(*render(args.pictures, 20, random), batch_size=16, epochs=args.epochs)

    for side in (20, 32):
        pictures, discs = render(64, side, random)
        marked = model.predict(pictures, verbose=0) > 0
        overlap = np.logical_and(marked, discs).sum() / np.logical_or(marked, discs).sum()
        kd.print(f"{side} x {side} pixels: intersection over union {overlap:.3f}")


if __name__ == "__main__":
    main()
