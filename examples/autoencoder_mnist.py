"""An autoencoder for MNIST digits, as a class in the style of scikit-learn.

python examples/autoencoder_mnist.py
mpirun -n 4 python examples/autoencoder_mnist.py --full --epochs 20
"""

import argparse

import numpy as np

import kelpdist as kd


class Autoencoder:
    """Squeezes its inputs through a narrow hidden layer, and learns to restore them."""

    def __init__(self, n_input, n_hidden, optimizer):
        self.x = kd.placeholder("float32", [None, n_input], name="x")
        self.hidden = kd.layers.Dense(n_hidden, "softplus", name="encoder")(self.x)
        self.reconstruction = kd.layers.Dense(n_input, name="decoder")(self.hidden)
        self.cost = 0.5 * kd.reduce_sum(kd.square(self.reconstruction - self.x))
        self.train = optimizer.minimize(self.cost)

    def partial_fit(self, sess, X):
        """Take one step on the batch X, and return its cost from before the step."""
        cost, _ = sess.run([self.cost, self.train], {self.x: X})
        return cost

    def calc_total_cost(self, sess, X):
        return sess.run(self.cost, {self.x: X})

    def transform(self, sess, X):
        return sess.run(self.hidden, {self.x: X})

    def generate(self, sess, hidden):
        """Decode hidden values. Any tensor can be fed, not only a placeholder."""
        return sess.run(self.reconstruction, {self.hidden: hidden})

    def reconstruct(self, sess, X):
        return sess.run(self.reconstruction, {self.x: X})


def main():
    parser = argparse.ArgumentParser(description="Train an autoencoder on MNIST digits.")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument(
        "--full", action="store_true", help="use all of MNIST, and download it if it is missing"
    )
    args = parser.parse_args()

    (train, _), (test, _) = kd.data.load_mnist() if args.full else kd.data.load_mnist_sample()
    loader = kd.data.DataLoader(kd.data.ArrayDataset(train), batch_size=128, shuffle=True)
    model = Autoencoder(784, 200, kd.optimizers.Adam(0.001))

    with kd.Session() as sess:
        for epoch in range(1, args.epochs + 1):
            cost = sum(model.partial_fit(sess, X) for (X,) in loader)
            kd.print(f"epoch {epoch}: cost per digit {cost / len(train):.3f}")

        kd.print(f"total cost on the test digits: {model.calc_total_cost(sess, test):.1f}")
        error = np.mean((model.reconstruct(sess, test) - test) ** 2)
        kd.print(f"squared error per pixel: {error:.4f}")

        codes = model.transform(sess, test[:2])
        blends = model.generate(sess, np.linspace(codes[0], codes[1], 8))
        kd.print(f"generated {len(blends)} pictures that lead from one test digit to the next")


if __name__ == "__main__":
    main()
