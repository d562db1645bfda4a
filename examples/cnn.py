"""A convolutional classifier for MNIST digits.

python examples/cnn.py
mpirun -n 4 python examples/cnn.py --full --width 32
"""

import argparse

import kelpdist as kd
from kelpdist import layers


def build(width):
    return kd.Sequential(
        [
            kd.Input([28, 28, 1]),
            layers.Conv2D(width, 5, padding="same", activation="relu"),
            layers.MaxPooling2D(2),
            layers.Conv2D(2 * width, 5, padding="same", activation="relu"),
            layers.MaxPooling2D(2),
            layers.Flatten(),
            layers.Dense(32 * width, "relu"),
            layers.Dropout(0.5),
            layers.Dense(10, "softmax"),
        ]
    )


def main():
    parser = argparse.ArgumentParser(description="Train a CNN on MNIST digits.")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--width", type=int, default=16, help="filters of the first layer")
    parser.add_argument(
        "--full", action="store_true", help="use all of MNIST, and download it if it is missing"
    )
    args = parser.parse_args()

    load = kd.data.load_mnist if args.full else kd.data.load_mnist_sample
    (x, y), (test_x, test_y) = load()
    x, test_x = x.reshape(-1, 28, 28, 1), test_x.reshape(-1, 28, 28, 1)

    model = build(args.width)
    model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(x, y, batch_size=64, epochs=args.epochs)
    _, accuracy = model.evaluate(test_x, test_y, batch_size=250, verbose=0)
    kd.print(f"test accuracy {accuracy:.3f}")


if __name__ == "__main__":
    main()
